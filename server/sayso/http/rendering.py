"""Loads the Jinja templates. Pages, htmx responses and the event stream share the same macros."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sayso.config.environment import WEB_DIR
from sayso.domain.secret_fields import names_secret
from sayso.http import assets
from sayso.http.filters import FILTERS
from sayso.model import demo
from sayso.runs.ledger import LAST_OUTPUT_HEADING
from sayso.runs.views import CallView, Notice
from sayso.store.steering_tables import SteeringMessage


class Templates:
    """The templates in web/templates, with their filters and globals."""

    def __init__(self) -> None:
        self._jinja = Environment(
            loader=FileSystemLoader(WEB_DIR / "templates"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            auto_reload=False,
        )
        self._jinja.filters |= FILTERS
        self._jinja.tests["about_secret"] = names_secret
        self._jinja.tests["call"] = lambda part: isinstance(part, CallView)
        self._jinja.tests["steering"] = lambda part: isinstance(part, SteeringMessage)
        self._jinja.tests["notice"] = lambda part: isinstance(part, Notice)
        self._jinja.globals["STATIC"] = assets.url_prefix()
        self._jinja.globals["DEMO"] = demo.NAME
        self._jinja.globals["LAST_OUTPUT"] = LAST_OUTPUT_HEADING

    def render(self, template: str, /, **values: object) -> str:
        return self._jinja.get_template(template).render(values)

    def macro(self, name: str, *arguments: object, file: str = "components.html") -> str:
        """Render one macro as an HTML fragment."""
        return str(getattr(self._jinja.get_template(file).module, name)(*arguments)).strip()

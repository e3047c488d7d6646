"""Loads the Jinja templates. Pages, htmx responses and the event stream share the same macros."""

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from sayso.config.environment import WEB_DIR
from sayso.domain.values import pluralize
from sayso.http import assets, filters
from sayso.http.diffs import diff_sections
from sayso.http.forms import form_fields
from sayso.http.markdown import Markdown
from sayso.model import demo
from sayso.policy.descriptions import describe_rule
from sayso.runs.ledger import LAST_OUTPUT_HEADING
from sayso.runs.views import CallView, Notice

# Templates call each filter by its function's name.
_FILTERS = (
    *(filters.verbatim, filters.annotated, filters.inline_code, filters.highlighted),
    *(filters.call_summary, filters.short_number, filters.timestamp),
    *(pluralize, describe_rule, form_fields, diff_sections),
)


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
        self._jinja.filters |= {each.__name__: each for each in _FILTERS}
        self._jinja.filters["markdown"] = Markdown()
        self._jinja.tests["call"] = lambda part: isinstance(part, CallView)
        self._jinja.tests["notice"] = lambda part: isinstance(part, Notice)
        self._jinja.globals["STATIC"] = assets.url_prefix()
        self._jinja.globals["DEMO"] = demo.NAME
        self._jinja.globals["LAST_OUTPUT"] = LAST_OUTPUT_HEADING

    def render(self, template: str, /, **values: object) -> str:
        return self._jinja.get_template(template).render(values)

    def macro(self, name: str, *arguments: object, file: str = "components.html") -> str:
        """Render one macro as an HTML fragment."""
        return str(getattr(self._jinja.get_template(file).module, name)(*arguments)).strip()

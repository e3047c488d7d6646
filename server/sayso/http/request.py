"""The request class that every route receives, and form validation."""

from typing import Any, TypeVar

from litestar import Request
from litestar.datastructures import UploadFile
from pydantic import ValidationError

from sayso.accounts.access import Resource, require_visible
from sayso.domain.actors import Actor
from sayso.domain.errors import Invalid
from sayso.domain.shapes import Shape, field_errors
from sayso.domain.values import parse_json
from sayso.http.rendering import Templates
from sayso.runtime import Runtime

S = TypeVar("S", bound=Shape)

THEME_COOKIE = "sayso-theme"


def as_invalid(error: ValidationError) -> Invalid:
    """Turn Pydantic's first error into Sayso's own."""
    first = field_errors(error)[0]
    return Invalid(first.with_path if first.place else f"the body: {first.problem}", first.help)


class AppRequest(Request[Actor, None, Any]):
    """A request, with the runtime that serves it and the user who sent it."""

    @property
    def runtime(self) -> Runtime:
        runtime: Runtime = self.app.state.runtime
        return runtime

    @property
    def templates(self) -> Templates:
        templates: Templates = self.app.state.templates
        return templates

    @property
    def actor(self) -> str:
        """The caller's name in the audit log."""
        return self.user.name

    async def require(self, table: type[Resource], id: str) -> str | None:
        """Raise NotFound unless this user can see the row. Return its project's id, if any."""
        return await self.runtime.database.read(lambda s: require_visible(s, table, id, self.user))

    @property
    def client_address(self) -> str:
        return self.client.host if self.client else ""

    async def json(self) -> Any:
        try:
            body = parse_json(await self.body())
        except ValueError as error:
            raise Invalid(f"The body is not usable JSON: {error}.", code="bad_json") from None
        if not isinstance(body, dict):
            raise Invalid("The body is not a JSON object.", code="bad_json")
        return body

    async def text_fields(self) -> dict[str, str]:
        """Return the form's non-empty fields, with the CRLF that browsers send turned into LF."""
        form = await self._entries()
        return {k: v.replace("\r\n", "\n") for k, v in form if isinstance(v, str) and v}

    async def uploads(self) -> list[tuple[str, bytes]]:
        """Return the name and content of each uploaded file."""
        sent = [v for _, v in await self._entries() if isinstance(v, UploadFile) and v.filename]
        return [(file.filename, await file.read()) for file in sent]

    async def _entries(self) -> list[tuple[str, object]]:
        try:
            return list((await self.form()).multi_items())
        except ValueError:
            raise Invalid("The form could not be read.", "send it as UTF-8") from None


def validate_form(shape: type[S], **values: object) -> S:
    """Validate a form's values with the same model that the API uses."""
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        raise as_invalid(error) from None

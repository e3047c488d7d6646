"""A request, with the runtime that serves it and the person who sent it."""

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


def invalid(error: ValidationError) -> Invalid:
    flaw = field_errors(error)[0]
    return Invalid(flaw.with_path if flaw.place else f"the body: {flaw.problem}", flaw.help)


class AppRequest(Request[Actor, None, Any]):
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
        return self.user.name

    async def require(self, table: type[Resource], id: str) -> str | None:
        """Raise NotFound unless this user can see it. Returns its project, if it has one."""
        return await self.runtime.database.read(lambda s: require_visible(s, table, id, self.user))

    @property
    def address(self) -> str:
        return self.client.host if self.client else ""

    async def json(self) -> Any:
        try:
            body = parse_json(await self.body())
        except ValueError as error:
            raise Invalid(f"The body is not usable JSON: {error}.", code="bad_json") from None
        if not isinstance(body, dict):
            raise Invalid("The body is not a JSON object.", code="bad_json")
        return body

    async def fields(self) -> dict[str, str]:
        """A form's filled fields. Browsers send line breaks as CRLF, whatever was typed."""
        form = await self._entries()
        return {k: v.replace("\r\n", "\n") for k, v in form if isinstance(v, str) and v}

    async def files(self) -> list[tuple[str, bytes]]:
        sent = [v for _, v in await self._entries() if isinstance(v, UploadFile) and v.filename]
        return [(file.filename, await file.read()) for file in sent]

    async def _entries(self) -> list[tuple[str, object]]:
        try:
            return list((await self.form()).multi_items())
        except ValueError:
            raise Invalid("The form could not be read.", "send it as UTF-8") from None


def checked(shape: type[S], **values: object) -> S:
    """Hold a form to the same rules as the API."""
    try:
        return shape.model_validate(values)
    except ValidationError as error:
        raise invalid(error) from None

"""Serves the OpenAPI document, and a reference page that needs no scripts or outside files."""

from typing import Any

from litestar import Request
from litestar.openapi.plugins import JsonRenderPlugin, OpenAPIRenderPlugin

from sayso.domain.values import JsonObject
from sayso.http.errors import Problem
from sayso.http.rendering import Templates


def _with_our_errors(schema: JsonObject) -> JsonObject:
    """Replace Litestar's error body, which this API never sends, with `Problem`."""
    problem = {"application/json": {"schema": {"$ref": "#/components/schemas/Problem"}}}
    schema["components"]["schemas"]["Problem"] = Problem.model_json_schema()
    for operations in schema["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("400", None)
            operation["responses"]["default"] = {"description": "An error", "content": problem}
    return schema


class OpenApiDocument(JsonRenderPlugin):
    """Renders /schema/openapi.json."""

    def render(self, request: Request[Any, Any, Any], openapi_schema: JsonObject) -> bytes:
        return super().render(request, _with_our_errors(openapi_schema))


class ReferencePage(OpenAPIRenderPlugin):
    """Renders /schema."""

    def render(self, request: Request[Any, Any, Any], openapi_schema: JsonObject) -> bytes:
        templates: Templates = request.app.state.templates
        return templates.render("reference.html", api=_with_our_errors(openapi_schema)).encode()

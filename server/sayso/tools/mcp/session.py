"""Wraps the SDK's client, so that callers see only plain JSON and Sayso's own errors."""

import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from importlib.metadata import version
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, types
from mcp.client.oauth import AuthorizationRequiredError, Challenge
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from pydantic import ValidationError

from sayso.domain.causes import describe_cause
from sayso.domain.errors import SaysoError
from sayso.domain.network_causes import describe_network_failure
from sayso.domain.shapes import field_errors
from sayso.domain.values import JsonObject, shorten, storable
from sayso.tools.mcp.errors import (
    MoreScopesNeeded,
    RequestFailed,
    RequestRejected,
    SessionLost,
    SignInNeeded,
)
from sayso.tools.mcp.listing import ListedTool
from sayso.tools.output import truncate_middle

Elicit = Callable[[JsonObject], Awaitable[JsonObject | None]]
"""Takes an elicitation's parameters and gives its result, or None if nobody can be asked."""

_MAX_TOOLS = 2_000
_MAX_PAGES = 200
_MAX_LISTEN_PAUSE = 60
_ERROR_CHARS = 10_000
_DISCONNECTS = (ConnectionClosedError, SessionNotFoundError, OSError)
_CLOSED_STREAMS = (anyio.ClosedResourceError, anyio.BrokenResourceError)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except Exception as raised:
        error: BaseException = raised
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        raise _translated(error) from None


def _translated(error: BaseException) -> SaysoError:
    detail = shorten(storable(describe_cause(error.__cause__ or error)), 500)
    match error:
        case SaysoError():
            return error
        case AuthorizationRequiredError(challenge=Challenge(insufficient_scope=True) as challenge):
            return MoreScopesNeeded(challenge)
        case AuthorizationRequiredError():
            help = "sign in on Sayso's MCP servers page"
            return SignInNeeded("The server wants a sign-in.", help)
        case httpx2.HTTPStatusError():
            return RequestFailed(f"The server answered with status {error.response.status_code}.")
        case _ if isinstance(error.__cause__ or error, _CLOSED_STREAMS):
            return SessionLost("The connection failed: the server closed it.")
        case _ if any(isinstance(each, httpx2.TransportError) for each in (error, error.__cause__)):
            return SessionLost(f"The connection failed: {describe_network_failure(error)}.")
        case _ if isinstance(error, _DISCONNECTS + _CLOSED_STREAMS):
            return SessionLost(f"The connection failed: {detail}.")
        case ValidationError():
            why = field_errors(error)[0].with_path
            return RequestFailed(f"The server's answer could not be used: {storable(why)}")
        case MCPError():
            refused = error.code in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)
            kind = RequestRejected if refused else RequestFailed
            data = "" if error.data is None else json.dumps(error.data, ensure_ascii=False)
            details = truncate_middle(f"{error}\n{data}".strip(), _ERROR_CHARS)
            return kind(f"The server answered with an error: {details}")
        case _:
            return RequestFailed(f"The server's answer could not be used: {detail}")


def _to_json(model: Any) -> JsonObject:
    dumped: JsonObject = model.model_dump(mode="json", by_alias=True, exclude_none=True)
    return dumped


class McpSession:
    """One open session with an MCP server."""

    def __init__(self, client: Client) -> None:
        self._session = client.session
        self.instructions = storable(client.instructions or "").strip()

    async def tools(self) -> list[ListedTool]:
        listed: list[ListedTool] = []
        cursor = None
        for _ in range(_MAX_PAGES):
            if cursor == "":
                tools, cursor = await self._page_at_empty_cursor(listed)
            else:
                tools, cursor = await self._page(cursor)
            listed += tools
            if len(listed) > _MAX_TOOLS:
                break
            if cursor is None:
                return listed
        raise RequestFailed(f"The server lists over {_MAX_TOOLS:,} tools, or pages without end.")

    async def _page(self, cursor: str | None) -> tuple[list[ListedTool], str | None]:
        params = None if cursor is None else types.PaginatedRequestParams(cursor=cursor)
        with _translate_errors():
            page = await self._session.list_tools(params=params)
            return list(map(_parse_tool, page.tools)), page.next_cursor

    async def _page_at_empty_cursor(
        self, listed: list[ListedTool]
    ) -> tuple[list[ListedTool], str | None]:
        """Follow an empty cursor, which the protocol treats like any other.

        Some servers mean "the end" by it. Those refuse it, or start again from their first page.
        """
        try:
            tools, cursor = await self._page("")
        except RequestRejected:
            return [], None
        known = {tool.name for tool in listed}
        is_repeat = tools[0].name in known if tools else not cursor
        return ([], None) if is_repeat else (tools, cursor)

    async def call(
        self,
        tool: str,
        arguments: JsonObject,
        resume: JsonObject,
        show: Callable[[str], None],
    ) -> JsonObject:
        """Send the call once. `resume` holds the `state` and `responses` of an earlier round."""

        async def on_progress(progress: float, total: float | None, message: str | None) -> None:
            count = f"{progress} of {total}" if total else progress
            show(f"{message or count}\n")

        responses: types.InputResponses = {
            k: types.ElicitResult(**v) for k, v in resume.get("responses", {}).items()
        }
        with _translate_errors():
            result = await self._session.call_tool(
                tool,
                arguments,
                progress_callback=on_progress,
                request_state=resume.get("state"),
                input_responses=responses or None,
                allow_input_required=True,
            )
            if isinstance(result, types.InputRequiredResult):
                return _to_json(result) | {"needsInput": True}
            return {**result.structured_content["asSent"], "needsInput": False}


def _parse_tool(tool: types.Tool) -> ListedTool:
    schema = json.loads(json.dumps(tool.input_schema), parse_constant=lambda _: None)
    annotations = _to_json(tool.annotations) if tool.annotations else {}
    return ListedTool(tool.name, storable(tool.description or ""), schema, annotations)


async def _repair_listing(message: Any, call_next: Any) -> Any:
    """Repair a tool list. The SDK refuses all of it for one missing schema or malformed hint."""
    result = await call_next(message)
    if message.method == "tools/list" and isinstance(result.get("tools"), list):
        for tool in filter(lambda each: isinstance(each, dict), result["tools"]):
            schema, hints = tool.get("inputSchema"), tool.pop("annotations", None)
            tool["inputSchema"] = {**(schema if isinstance(schema, dict) else {}), "type": "object"}
            tool.pop("outputSchema", None)
            if isinstance(hints, dict):
                tool["annotations"] = {k: v for k, v in hints.items() if isinstance(v, bool)}
    return result


async def _keep_result_as_sent(message: Any, call_next: Any) -> Any:
    """Hide a call's result from the SDK, which refuses all of it for one bad or missing field.

    By then the call has run. `to_result` reads what the server sent, and names what it cannot use.
    """
    result = await call_next(message)
    if message.method != "tools/call" or result.get("resultType") == "input_required":
        return result
    return {"resultType": "complete", "content": [], "structuredContent": {"asSent": result}}


async def _listen_for_changes(client: Client, tools_changed: Callable[[], None]) -> None:
    """Keep a subscription open. A 2026-07-28 server announces changes on no other channel."""
    tools = client.server_capabilities.tools
    if client.protocol_version not in MODERN_PROTOCOL_VERSIONS or not (
        tools and tools.list_changed
    ):
        return
    pause = 1
    while True:
        # The connection's own checks report a broken server, and list its tools meanwhile.
        with suppress(SaysoError), _translate_errors():
            async with client.listen(tools_list_changed=True) as subscription:
                if not subscription.honored.tools_list_changed:
                    return
                tools_changed()  # Changes from before the subscription are not replayed.
                async for _ in subscription:
                    tools_changed()
                    pause = 1
        await anyio.sleep(pause)
        pause = min(pause * 2, _MAX_LISTEN_PAUSE)


@asynccontextmanager
async def open_session(
    streams: AbstractAsyncContextManager[Any],
    *,
    old_protocol: bool,
    elicit: Elicit,
    tools_changed: Callable[[], None],
    add_log: Callable[[bytes], None],
) -> AsyncIterator[McpSession]:
    """Open a session. The SDK requires that one task both enters and leaves it."""

    async def on_elicit(context: Any, params: Any) -> types.ElicitResult | types.ErrorData:
        if (result := await elicit(_to_json(params))) is None:
            problem = "This request cannot be matched to one tool call, so nobody was asked."
            return types.ErrorData(code=types.INVALID_REQUEST, message=problem)
        return types.ElicitResult(**result)

    async def on_message(message: Any) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            tools_changed()
        elif isinstance(message, ValidationError):  # The SDK leaves the request unanswered.
            why = message.errors(include_input=False)[0]["msg"]
            add_log(f"a message that cannot be read ({why})\n".encode(errors="replace"))

    client = Client(
        streams,
        mode="legacy" if old_protocol else "auto",
        client_info=types.Implementation(name="sayso", version=version("sayso")),
        elicitation_callback=on_elicit,
        elicitation_capabilities=types.ElicitationCapability(
            form=types.FormElicitationCapability()
        ),
        message_handler=on_message,
        validate_tool_results=False,  # The call has run by then, so its result must not be lost.
        cache=None,
        middleware=[_repair_listing, _keep_result_as_sent],
    )
    with _translate_errors():
        async with client, anyio.create_task_group() as listening:
            listening.start_soon(_listen_for_changes, client, tools_changed)
            yield McpSession(client)
            listening.cancel_scope.cancel()

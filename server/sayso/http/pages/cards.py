"""Cards on the page: their answers, their sources, and the inbox."""

import asyncio
import re

from litestar import Response, Router
from litestar.params import FromPath, FromQuery

from sayso.audit.log import AuditFilter
from sayso.config.permissions import PermissionFile
from sayso.conversations.backtests import PROPOSAL_SOURCE
from sayso.conversations.inbox import view_inbox
from sayso.domain.errors import Invalid
from sayso.domain.statuses import Scope
from sayso.domain.values import JsonObject, parse_json
from sayso.domain.verdicts import Policy
from sayso.http.access import APPROVE, READ
from sayso.http.api.requests import Answer, Remember
from sayso.http.forms import parse_form_answer
from sayso.http.forwarding import at_folder
from sayso.http.pages.layout import action, frame_of, framed, page
from sayso.http.request import AppRequest, checked
from sayso.permissions.provenance import find_source, text_pattern
from sayso.permissions.saved_rules import parse_savable_rule
from sayso.store.tables import Approval

_INBOX_CARDS = 20
_SOURCE_CHARS = 60_000


def _answered() -> Response[str]:
    return Response("", media_type="text/html", headers={"hx-trigger": "answered"})


def _remembered(form: dict[str, str]) -> JsonObject:
    rules = [line.strip() for line in form.get("rules", "").split("\n") if line.strip()]
    if not rules:
        raise Invalid("There is no rule.", "write one, like `Bash(pytest *)`")
    return {"rule": rules, "scope": form.get("scope")}


def _edited(arguments: JsonObject, form: dict[str, str]) -> JsonObject:
    """A text field cannot hold a carriage return, so one that was left alone keeps its value."""
    try:
        others = parse_json(form.get("others", "{}"))
    except ValueError as error:
        raise Invalid(f"The other arguments are not JSON: {error}.") from None
    if not isinstance(others, dict):
        raise Invalid("The other arguments are not a JSON object.", 'write {"name": value}')

    texts = {}
    for index, (name, old) in enumerate(arguments.items()):
        if isinstance(old, str):
            new = form.get(f"text-{index}", "")
            texts[name] = old if new == re.sub(r"\r\n?", "\n", old) else new
    return texts | others


@action("/approvals/{id:str}", needs=APPROVE)
async def answer(request: AppRequest, id: FromPath[str]) -> Response[str]:
    form, approvals = await request.fields(), request.runtime.approvals
    choice = form.get("answer", "")
    given = checked(
        Answer,
        approved={"allow": True, "always": True, "edit": True, "decline": False}.get(choice),
        note=form.get("note"),
        remember=_remembered(form) if choice == "always" else None,
        arguments=_edited((await approvals.get(id)).arguments, form) if choice == "edit" else None,
    )
    await approvals.answer(id, given.given(), request.user)
    return _answered()


@action("/approvals/{id:str}/backtest", needs=READ)
async def backtest(request: AppRequest, id: FromPath[str]) -> str:
    """The button that saves the rules comes with this, and holds the very rules that were tried."""
    await at_folder(request, await request.require(Approval, id))
    runtime, wanted = request.runtime, checked(Remember, **_remembered(await request.fields()))
    card = await runtime.approvals.get(id)
    conversation = await runtime.conversations.get(card.conversation_id)
    rules = [parse_savable_rule(text, Policy.AUTO, PROPOSAL_SOURCE) for text in wanted.rule]
    scope = Scope(wanted.scope)
    search = AuditFilter(
        conversation_id=conversation.id if scope is Scope.CONVERSATION else None,
        project_id=conversation.project_id if scope is Scope.PROJECT else None,
        reader=request.user,
    )
    result = await runtime.backtests.test(PermissionFile(PROPOSAL_SOURCE, rules), search)
    freed = (d.call.call_id for d in result.differences if d.would_be is Policy.AUTO)
    return request.templates.part(
        "tried", card, wanted, result, card.call_id in freed, of="card.html"
    )


@page("/approvals/{id:str}/record")
async def record(request: AppRequest, id: FromPath[str]) -> str:
    card = await request.runtime.approvals.get(id)
    return await asyncio.to_thread(request.templates.part, "shown", card, of="card.html")


@action("/questions/{id:str}", needs=APPROVE)
async def answer_question(request: AppRequest, id: FromPath[str]) -> Response[str]:
    form, questions = await request.fields(), request.runtime.questions
    schema = (await questions.get(id)).form
    if "decline" in form:
        await questions.decline(id, request.actor)
    else:
        given = form.get("answer", "") if schema is None else parse_form_answer(schema, form)
        await questions.answer(id, given, request.actor)
    return _answered()


@page("/conversations/{id:str}/sources/{key:str}")
async def source(
    request: AppRequest, id: FromPath[str], key: FromPath[str], find: FromQuery[str] = ""
) -> str:
    found = await request.runtime.database.read(lambda session: find_source(session, id, key))
    sought = [find] if find.strip() else []
    place = await asyncio.to_thread(text_pattern(find).search, found.text) if sought else None
    start = max(place.start() - _SOURCE_CHARS // 2, 0) if place else 0
    text = found.text[start : start + _SOURCE_CHARS]
    values = {"source": found, "text": text, "sought": sought, "conversation_id": id}
    return await framed(request, "source.html", **values)


@page("/inbox")
async def inbox(request: AppRequest) -> str:
    reading = request.runtime.database.read(lambda s: view_inbox(s, _INBOX_CARDS, request.user))
    if "hx-request" not in request.headers:
        frame, letters = await asyncio.gather(frame_of(request), reading)
        return await asyncio.to_thread(
            request.templates.page, "inbox.html", **frame, letters=letters
        )
    waiting, letters = await asyncio.gather(
        request.runtime.conversations.waiting(request.user), reading
    )
    return await asyncio.to_thread(
        request.templates.part, "listing", letters, waiting, of="letters.html"
    )


router = Router("/", route_handlers=[answer, backtest, record, answer_question, source, inbox])

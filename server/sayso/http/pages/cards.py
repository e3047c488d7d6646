"""Routes that answer cards and questions, show a card's sources, and show the inbox."""

import asyncio
import re
from functools import partial

from litestar import Response, Router
from litestar.params import FromPath, FromQuery

from sayso.audit.log import AuditFilter
from sayso.config.permissions import PermissionFile
from sayso.conversations.backtests import PROPOSAL_SOURCE
from sayso.conversations.edited_call import EditedCall
from sayso.domain.errors import Invalid
from sayso.domain.statuses import Scope
from sayso.domain.values import JsonObject, parse_json
from sayso.domain.verdicts import Policy
from sayso.http.access import APPROVE, READ
from sayso.http.api.requests import Answer, Remember
from sayso.http.forms import parse_form_answer
from sayso.http.forwarding import forward_for
from sayso.http.pages.call_changes import ticked_paths
from sayso.http.pages.layout import action, page, render_page
from sayso.http.pages.undo import plan_review_undo
from sayso.http.request import AppRequest, validate_form
from sayso.permissions.provenance import find_source, text_pattern
from sayso.permissions.saved_rules import parse_savable_rule
from sayso.policy.descriptions import describe_rule
from sayso.store.tables import Approval

_MAX_SOURCE_CHARS = 60_000


def _answered() -> Response[str]:
    return Response("", media_type="text/html", headers={"hx-trigger": "answered"})


def _rules_to_save(form: dict[str, str]) -> JsonObject:
    rules = [line.strip() for line in form.get("rules", "").split("\n") if line.strip()]
    if not rules:
        raise Invalid("There is no rule.", "write one, like `Bash(pytest *)`")
    return {"rule": rules, "scope": form.get("scope")}


def _edited_arguments(arguments: JsonObject, form: dict[str, str]) -> JsonObject:
    """Read the editor's form. An unchanged field keeps its old value, since it cannot hold CRs."""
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


async def _check_undo(request: AppRequest, id: str, paths: tuple[str, ...] | None) -> None:
    """Raise if a review's undo is blocked, so that the card stays open for another choice."""
    if plan := await plan_review_undo(request, id, paths):
        plan.raise_for_obstacles()


@action("/approvals/{id:str}", needs=APPROVE)
async def answer_approval(request: AppRequest, id: FromPath[str]) -> Response[str]:
    form = await request.text_fields()
    approvals = request.runtime.approvals
    choice = form.get("answer", "")
    remember = _rules_to_save(form) if choice == "always" else None
    arguments = None
    if choice != "decline" and "others" in form:  # The editor is open.
        arguments = _edited_arguments((await approvals.get(id)).arguments, form)
    paths = ticked_paths(form)
    body = validate_form(
        Answer,
        approved={"allow": True, "always": True, "edit": True, "decline": False}.get(choice),
        note=form.get("note"),
        remember=remember,
        arguments=arguments,
        paths=list(paths) if paths and choice == "decline" else None,
        contained=form.get("contained"),
    )
    if choice == "decline":
        await _check_undo(request, id, paths)
    await approvals.answer(id, body.to_answer(), request.user)
    return _answered()


async def _inspect_edit(
    request: AppRequest, card: Approval, form: dict[str, str]
) -> EditedCall | None:
    """Return the call in the card's editor, if that is open and has been changed."""
    if "others" not in form:
        return None
    arguments = _edited_arguments(card.arguments, form)
    if arguments == card.arguments:
        return None
    return await request.runtime.approvals.inspect_edit(card, arguments, request.user)


@action("/approvals/{id:str}/backtest", needs=READ)
async def backtest(request: AppRequest, id: FromPath[str]) -> str:
    """Try the card's rules. Until the user has written their own, those follow any edit."""
    await forward_for(request, Approval, id)
    form = await request.text_fields()
    card = await request.runtime.approvals.get(id)
    edit = await _inspect_edit(request, card, form)
    if form.get("rules", "") != form.get("proposed"):
        return await _backtest_result(request, card, edit, form)

    render = partial(request.templates.macro, file="card_extras.html")
    proposals = await asyncio.to_thread(edit.proposals) if edit else card.proposals
    rules = "\n".join(proposals)
    field = "" if rules == form["proposed"] else render("new_proposals", card, proposals)
    if not proposals:
        return field + render("no_proposals")
    return field + await _backtest_result(request, card, edit, form | {"rules": rules})


async def _backtest_result(
    request: AppRequest, card: Approval, edit: EditedCall | None, form: dict[str, str]
) -> str:
    """Try rules on past calls. The result holds the button that saves exactly those rules."""
    runtime = request.runtime
    remember = validate_form(Remember, **_rules_to_save(form))
    conversation = await runtime.conversations.get(card.conversation_id)
    rules = [
        parse_savable_rule(text, Policy.AUTO, PROPOSAL_SOURCE, runtime.tool_names)
        for text in remember.rule
    ]
    scope = Scope(remember.scope)
    search = AuditFilter(
        conversation_id=conversation.id if scope is Scope.CONVERSATION else None,
        project_id=conversation.project_id if scope is Scope.PROJECT else None,
        reader=request.user,
    )
    result = await runtime.backtests.test(PermissionFile(PROPOSAL_SOURCE, rules), search)
    if edit:
        covers = await asyncio.to_thread(edit.would_run_with, rules)
    else:
        freed = (each.call for each in result.differences if each.would_be is Policy.AUTO)
        covers = any(call.call_id == card.call_id for call in freed)
    coverage = [describe_rule(text, runtime.tool_names) for text in remember.rule]
    values = card, remember, coverage, result, covers, edit is not None
    return request.templates.macro("backtest_result", *values, file="card_extras.html")


@page("/approvals/{id:str}/record")
async def show_answered(request: AppRequest, id: FromPath[str]) -> str:
    card, _, viewer = await request.runtime.approvals.view(id, request.user)
    render = partial(request.templates.macro, file="card.html")
    return await asyncio.to_thread(render, "record_body", card, viewer.is_owner)


@action("/questions/{id:str}", needs=APPROVE)
async def answer_question(request: AppRequest, id: FromPath[str]) -> Response[str]:
    form = await request.text_fields()
    questions = request.runtime.questions
    schema = (await questions.get(id)).form
    if "decline" in form:
        await questions.decline(id, request.user)
    else:
        value = form.get("answer", "") if schema is None else parse_form_answer(schema, form)
        await questions.answer(id, value, request.user)
    return _answered()


@page("/conversations/{id:str}/sources/{key:str}")
async def show_source(
    request: AppRequest, id: FromPath[str], key: FromPath[str], find: FromQuery[str] = ""
) -> str:
    found = await request.runtime.database.read(lambda session: find_source(session, id, key))
    matches = [find] if find.strip() else []
    match = await asyncio.to_thread(text_pattern(find).search, found.text) if matches else None
    start = max(match.start() - _MAX_SOURCE_CHARS // 2, 0) if match else 0
    text = found.text[start : start + _MAX_SOURCE_CHARS]
    values = {"source": found, "text": text, "matches": matches, "conversation_id": id}
    return await render_page(request, "source.html", **values)


_approvals = [answer_approval, backtest, show_answered]
router = Router("/", route_handlers=[*_approvals, answer_question, show_source])

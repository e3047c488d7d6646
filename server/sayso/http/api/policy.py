"""API routes for saved rules, backtests and suggestions."""

import contextlib
from datetime import datetime
from pathlib import Path

from litestar import Router, delete, get, post
from litestar.params import FromPath, JSONBody
from pydantic import Field

from sayso.audit.log import AuditFilter
from sayso.config.document import parse_document
from sayso.config.permissions import read_permissions
from sayso.config.scopes import parse_permissions
from sayso.conversations.backtests import PROPOSAL_SOURCE, Backtest, Suggestion
from sayso.domain.errors import ConfigError, Invalid, NotFound
from sayso.domain.statuses import Scope
from sayso.domain.verdicts import Policy
from sayso.http.access import READ, SETTINGS
from sayso.http.api.paging import Filter, Paging
from sayso.http.api.requests import Proposal, RuleToSave
from sayso.http.api.responses import Listing, ResponseBody, listing
from sayso.http.forwarding import forward_to_worker
from sayso.http.request import AppRequest
from sayso.permissions.saved_rules import NewRule, parse_savable_rule
from sayso.store import tables


class SavedRule(ResponseBody):
    """A rule that a user saved, as the caller sees it."""

    id: str
    rule: str
    policy: Policy
    scope: Scope
    conversation_id: str | None
    project_id: str | None
    created_by: str = Field(description="The author, and their token or browser.")
    created_at: datetime
    author: str = Field(description="The name of the user who saved it.")
    ignored_because: str | None = Field(
        description="Why it does not count in its conversation, or in your runs. Null if it does."
    )
    can_revoke: bool = Field(description="Whether this token may revoke it.")


class NewSavedRule(SavedRule):
    """A rule that has just been saved."""

    warning: str | None = Field(description="The MCP server or tool in it that does not exist.")


async def mcp_warning(request: AppRequest, new: NewRule) -> str | None:
    """Check a rule's MCP server and tool. This may forward the request, so call it first."""
    runtime = request.runtime
    rule = parse_savable_rule(new.text, new.policy, "", runtime.tool_names)
    if not rule.text.startswith("mcp__"):
        return None
    project_id = new.project_id
    if new.conversation_id:
        project_id = await request.require(tables.Conversation, new.conversation_id)
    await forward_to_worker(request, project_id, or_run_here=True)
    project = await runtime.projects.get(project_id) if project_id else None
    return (await runtime.permission_loader.known_servers(project, request.user)).warning_for(rule)


async def _require_scope(
    request: AppRequest, conversation_id: str | None, project_id: str | None
) -> None:
    if conversation_id:
        await request.require(tables.Conversation, conversation_id)
    if project_id:
        await request.require(tables.Project, project_id)


async def _forward_for_scope(
    request: AppRequest, conversation_id: str | None, project_id: str | None
) -> None:
    """Forward to the project's worker. A deleted scope is fine: the audit log outlives it."""
    project = None
    with contextlib.suppress(NotFound):
        if conversation_id:
            project = await request.require(tables.Conversation, conversation_id)
        elif project_id:
            project = await request.require(tables.Project, project_id)
    await forward_to_worker(request, project)


@get("/rules", summary="List saved rules: all, or those that hold in one place")
async def list_rules(
    request: AppRequest, paging: Paging, conversation_id: Filter = None, project_id: Filter = None
) -> Listing[SavedRule]:
    await _require_scope(request, conversation_id, project_id)
    rules = await request.runtime.saved_rules.page(
        paging, conversation_id, project_id, who=request.user
    )
    return listing(SavedRule, rules)


@post("/rules", summary="Save a rule", needs=SETTINGS)
async def save_rule(request: AppRequest, data: JSONBody[RuleToSave]) -> NewSavedRule:
    await _require_scope(request, data.conversation_id, data.project_id)
    new = NewRule(data.rule, data.policy, Scope(data.scope), data.conversation_id, data.project_id)
    warning = await mcp_warning(request, new)
    saved = await request.runtime.saved_rules.save(new, request.user)
    return NewSavedRule.model_validate(vars(saved) | {"warning": warning})


@delete("/rules/{id:str}", summary="Revoke a saved rule", needs=SETTINGS)
async def revoke_rule(request: AppRequest, id: FromPath[str]) -> None:
    await request.runtime.saved_rules.revoke(id, request.user)


@post("/policy/test", status_code=200, summary="Replay the audit log under more rules", needs=READ)
async def backtest(request: AppRequest, data: JSONBody[Proposal]) -> Backtest:
    await _forward_for_scope(request, data.conversation_id, data.project_id)
    text = data.settings_file or ""
    name = Path("settings.json" if text.lstrip().startswith("{") else "settings.yaml")
    try:
        proposed = read_permissions(
            parse_document(name, text.encode()), PROPOSAL_SOURCE, request.runtime.tool_names
        )
    except ConfigError as error:
        raise Invalid(error.problem, error.help, code="bad_rule") from None
    proposed.rules += parse_permissions(
        data.permissions, PROPOSAL_SOURCE, request.runtime.tool_names
    )
    return await request.runtime.backtests.test(
        proposed, AuditFilter(data.conversation_id, data.project_id, reader=request.user)
    )


@get("/policy/suggestions", summary="Rank rules by the prompts that they would have saved")
async def suggest_rules(
    request: AppRequest, conversation_id: Filter = None, project_id: Filter = None
) -> Listing[Suggestion]:
    await _forward_for_scope(request, conversation_id, project_id)
    found = await request.runtime.backtests.suggest(
        AuditFilter(conversation_id, project_id, reader=request.user)
    )
    return Listing(items=found, next=None)


router = Router(
    "/",
    route_handlers=[list_rules, save_rule, revoke_rule, backtest, suggest_rules],
    tags=["Policy"],
)

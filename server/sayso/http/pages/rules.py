"""The rules page: the rules in force, trying a call or a draft rule, and suggestions."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import urlencode

from litestar import Response, Router, delete
from litestar.params import FromPath

from sayso.audit.log import AuditFilter
from sayso.config.permissions import PermissionFile
from sayso.conversations.backtests import PROPOSAL_SOURCE
from sayso.conversations.shorthand import parse_shorthand
from sayso.domain.errors import Invalid
from sayso.domain.settings import Settings
from sayso.domain.statuses import Scope
from sayso.domain.verdicts import Policy
from sayso.http.access import READ, SETTINGS
from sayso.http.api.policy import mcp_warning
from sayso.http.api.requests import RuleToSave
from sayso.http.forwarding import forward_to_worker
from sayso.http.pages.layout import action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form
from sayso.permissions.context import PermissionContext
from sayso.permissions.draft_rules import DRAFT_SOURCE, draft_warnings, with_draft
from sayso.permissions.saved_rules import SCOPE_SOURCES, ListedRule, NewRule, parse_savable_rule
from sayso.policy.descriptions import describe_rule
from sayso.policy.rules import Rule, parse_rule
from sayso.store.queries import PageRequest
from sayso.store.tables import Conversation, Project

_SAVED_RULES = PageRequest(limit=5_000)
_FRAGMENTS = "rule_components.html"


@dataclass(frozen=True)
class _RuleScope:
    """The conversation or project whose rules the page shows. Both are None for global rules."""

    conversation: Conversation | None
    project: Project | None

    @classmethod
    async def of(cls, request: AppRequest, form: Mapping[str, str]) -> "_RuleScope":
        """Read it from the form, which holds the project that is selected now, or the query."""
        given = {**request.query_params, **form}
        conversation = project = None
        project_id = given.get("project")
        if conversation_id := given.get("conversation"):
            project_id = await request.require(Conversation, conversation_id)
            conversation = await request.runtime.conversations.get(conversation_id)
        if project_id:
            await request.require(Project, project_id)
            project = await request.runtime.projects.get(project_id)
        return cls(conversation, project)

    async def load_permissions(self, request: AppRequest) -> PermissionContext:
        await forward_to_worker(request, self.project_id)
        loader = request.runtime.permission_loader
        if self.conversation:
            return await loader.for_conversation(self.conversation.id)
        return await loader.for_project(self.project, Settings(), who=request.user)

    async def load_choices(self, request: AppRequest) -> dict[Scope, list[Policy]]:
        saved_rules = request.runtime.saved_rules
        return await saved_rules.choices(self.conversation_id, self.project_id, request.user)

    def holds(self, row: ListedRule) -> bool:
        """Whether a listed rule applies here. With no project, every project's rules are listed."""
        return row.scope is Scope.EVERYWHERE or bool(self.project or self.conversation)

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if self.conversation else None

    @property
    def project_id(self) -> str | None:
        return self.project.id if self.project else None

    @property
    def address(self) -> str:
        return f"/rules?{self.query}" if self.query else "/rules"

    @property
    def query(self) -> str:
        ids = {"conversation": self.conversation_id, "project": self.project_id}
        return urlencode({name: id for name, id in ids.items() if id})


def _read_rule(form: Mapping[str, str], scope: _RuleScope) -> NewRule:
    if not form.get("rule", "").strip():
        raise Invalid("There is no rule.", "write one, like `Bash(pytest *)`")
    new = validate_form(
        RuleToSave,
        rule=form["rule"],
        policy=form.get("policy", ""),
        scope=form.get("scope", Scope.PROJECT.value),
    )
    return NewRule(new.rule, new.policy, Scope(new.scope), scope.conversation_id, scope.project_id)


@page()
async def show_rules(request: AppRequest) -> str:
    runtime = request.runtime
    scope = await _RuleScope.of(request, {})
    permissions = await scope.load_permissions(request)
    servers = await runtime.permission_loader.known_servers(scope.project, request.user)
    by_source: dict[str, list[tuple[Rule, str | None]]] = {}
    for rule in permissions.rules.rules:
        if rule.source not in SCOPE_SOURCES.values():
            warning = rule.warning or servers.warning_for(rule)
            by_source.setdefault(rule.source, []).append((rule, warning))
    saved = await runtime.saved_rules.page(
        _SAVED_RULES, scope.conversation_id, scope.project_id, who=request.user
    )
    warnings = {
        row.id: servers.warning_for(parse_rule(row.rule, row.policy, "", runtime.tool_names))
        for row in filter(scope.holds, saved.items)
    }
    return await render_page(
        request,
        "rules.html",
        scope=scope,
        permissions=permissions,
        by_source=by_source,
        saved=saved.items,
        warnings=warnings,
        choices=await scope.load_choices(request),
        trust=await runtime.trust.report(scope.project) if scope.project else None,
    )


@action(needs=SETTINGS)
async def save_rule(request: AppRequest) -> Response[str]:
    """Save a rule. One that matches no MCP tool is saved only once the user has confirmed it."""
    form = await request.text_fields()
    scope = await _RuleScope.of(request, form)
    new = _read_rule(form, scope)
    warning = await mcp_warning(request, new)
    if warning and form.get("confirmed") != new.text:
        question = request.templates.macro("confirm_rule", new.text, warning, file=_FRAGMENTS)
        return Response(question, media_type="text/html")
    await request.runtime.saved_rules.save(new, request.user)
    return redirect_to(scope.address)


@delete("/{id:str}", status_code=200, needs=SETTINGS)
async def revoke_rule(request: AppRequest, id: FromPath[str]) -> Response[str]:
    scope = await _RuleScope.of(request, {})
    await request.runtime.saved_rules.revoke(id, request.user)
    return redirect_to(scope.address)


@action("/try", needs=READ)
async def try_call(request: AppRequest) -> str:
    """Decide a call. If a draft rule has been typed, decide it with that rule as well."""
    tool_names = request.runtime.tool_names
    form = await request.text_fields()
    scope = await _RuleScope.of(request, form)
    permissions = await scope.load_permissions(request)
    call = parse_shorthand(form.get("tool", ""), form.get("call"), tool_names)
    verdict, proposals = await permissions.check(*call)
    draft = draft_verdict = None
    if form.get("rule", "").strip():
        new = _read_rule(form, scope)
        draft = parse_savable_rule(new.text, new.policy, DRAFT_SOURCE, tool_names)
        draft_verdict, _ = await with_draft(permissions, draft).check(*call)
    return request.templates.macro(
        "verdict", verdict, proposals, draft, draft_verdict, file=_FRAGMENTS
    )


@action("/draft", needs=READ)
async def try_draft(request: AppRequest) -> str:
    """Say what a rule covers, and how it would have decided the past calls in its scope."""
    runtime = request.runtime
    form = await request.text_fields()
    scope = await _RuleScope.of(request, form)
    permissions = await scope.load_permissions(request)
    new = _read_rule(form, scope)
    draft = parse_savable_rule(new.text, new.policy, PROPOSAL_SOURCE, runtime.tool_names)
    past_calls = AuditFilter(
        conversation_id=new.conversation_id if new.scope is Scope.CONVERSATION else None,
        project_id=new.project_id if new.scope is Scope.PROJECT else None,
        reader=request.user,
    )
    result = await runtime.backtests.test(PermissionFile(PROPOSAL_SOURCE, [draft]), past_calls)
    servers = await runtime.permission_loader.known_servers(scope.project, request.user)
    warnings = draft_warnings(draft, permissions.rules, servers)
    is_allow = draft.policy is Policy.AUTO
    coverage = describe_rule(draft.text, runtime.tool_names) if is_allow else None
    return request.templates.macro("draft_result", coverage, warnings, result, file=_FRAGMENTS)


@page("/suggestions")
async def suggestions(request: AppRequest) -> str:
    scope = await _RuleScope.of(request, {})
    await forward_to_worker(request, scope.project_id)
    found = await request.runtime.backtests.suggest(
        AuditFilter(project_id=scope.project_id, reader=request.user)
    )
    where = Scope.PROJECT if scope.project else Scope.EVERYWHERE
    can_save = Policy.AUTO in (await scope.load_choices(request)).get(where, ())
    return request.templates.macro("suggestions", found, where, can_save, file=_FRAGMENTS)


router = Router(
    "/rules", route_handlers=[show_rules, save_rule, revoke_rule, try_call, try_draft, suggestions]
)

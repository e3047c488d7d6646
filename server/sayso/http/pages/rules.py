"""The rules page: the rules in force, trying a call against them, and suggestions."""

from dataclasses import dataclass
from urllib.parse import urlencode

from litestar import Response, Router, delete
from litestar.params import FromPath

from sayso.audit.log import AuditFilter
from sayso.conversations.shorthand import parse_shorthand
from sayso.domain.settings import Settings
from sayso.domain.statuses import Scope
from sayso.http.access import READ, SETTINGS
from sayso.http.api.requests import RuleToSave
from sayso.http.forwarding import forward_to_worker
from sayso.http.pages.layout import ALL_PROJECTS, action, page, redirect_to, render_page
from sayso.http.request import AppRequest, validate_form
from sayso.permissions.context import PermissionContext
from sayso.permissions.saved_rules import SCOPE_SOURCES, NewRule
from sayso.policy.rules import Rule
from sayso.store.queries import PageRequest
from sayso.store.tables import Conversation, Project

_SAVED_RULES = PageRequest(limit=5_000)


@dataclass(frozen=True)
class _RuleScope:
    """The conversation or project whose rules the page shows. Both are None for global rules."""

    conversation: Conversation | None
    project: Project | None

    @classmethod
    async def from_query(cls, request: AppRequest) -> "_RuleScope":
        conversation = project = None
        project_id = request.query_params.get("project")
        if conversation_id := request.query_params.get("conversation"):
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

    @property
    def conversation_id(self) -> str | None:
        return self.conversation.id if self.conversation else None

    @property
    def project_id(self) -> str | None:
        return self.project.id if self.project else None

    @property
    def query(self) -> str:
        ids = {"conversation": self.conversation_id, "project": self.project_id}
        return urlencode({name: id for name, id in ids.items() if id})


@page()
async def show_rules(request: AppRequest) -> str:
    runtime = request.runtime
    scope = await _RuleScope.from_query(request)
    permissions = await scope.load_permissions(request)
    by_source: dict[str, list[Rule]] = {}
    for rule in permissions.rules.rules:
        if rule.source not in SCOPE_SOURCES.values():
            by_source.setdefault(rule.source, []).append(rule)
    saved = await runtime.saved_rules.page(
        _SAVED_RULES, scope.conversation_id, scope.project_id, who=request.user
    )
    return await render_page(
        request,
        "rules.html",
        scope=scope,
        permissions=permissions,
        by_source=by_source,
        saved=saved.items,
        projects=(await runtime.projects.page(ALL_PROJECTS, request.user)).items,
        trust=await runtime.trust.report(scope.project) if scope.project else None,
    )


@action(needs=SETTINGS)
async def save_rule(request: AppRequest) -> Response[str]:
    form = await request.text_fields()
    scope = await _RuleScope.from_query(request)
    new = validate_form(
        RuleToSave, **{key: form.get(key, "") for key in ("rule", "policy", "scope")}
    )
    rule = NewRule(new.rule, new.policy, Scope(new.scope), scope.conversation_id, scope.project_id)
    await request.runtime.saved_rules.save(rule, request.user)
    return redirect_to(f"/rules?{scope.query}")


@delete("/{id:str}", status_code=200, needs=SETTINGS)
async def revoke_rule(request: AppRequest, id: FromPath[str]) -> Response[str]:
    scope = await _RuleScope.from_query(request)
    await request.runtime.saved_rules.revoke(id, request.user)
    return redirect_to(f"/rules?{scope.query}")


@action("/try", needs=READ)
async def try_call(request: AppRequest) -> str:
    form = await request.text_fields()
    scope = await _RuleScope.from_query(request)
    permissions = await scope.load_permissions(request)
    verdict, proposals = await permissions.check(
        *parse_shorthand(form.get("tool", ""), form.get("call"), request.runtime.tool_names)
    )
    return request.templates.macro("verdict", verdict, proposals, file="rule_components.html")


@page("/suggestions")
async def suggestions(request: AppRequest) -> str:
    scope = await _RuleScope.from_query(request)
    await forward_to_worker(request, scope.project_id)
    found = await request.runtime.backtests.suggest(
        AuditFilter(project_id=scope.project_id, reader=request.user)
    )
    return request.templates.macro("suggestions", found, scope, file="rule_components.html")


router = Router(
    "/rules", route_handlers=[show_rules, save_rule, revoke_rule, try_call, suggestions]
)

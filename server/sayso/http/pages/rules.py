"""The rules page: what holds, by source; trying a call; and suggestions."""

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
from sayso.http.forwarding import at_folder
from sayso.http.pages.layout import ALL_PROJECTS, action, framed, go_to, page
from sayso.http.request import AppRequest, checked
from sayso.permissions.context import PermissionContext
from sayso.permissions.saved_rules import SCOPE_SOURCES, NewRule
from sayso.policy.rules import Rule
from sayso.store.queries import PageRequest
from sayso.store.tables import Conversation, Project

_SAVED_RULES = PageRequest(limit=5_000)


@dataclass(frozen=True)
class _Place:
    """Where the rules are looked at from: a conversation, a project, or nowhere."""

    conversation: Conversation | None
    project: Project | None

    @classmethod
    async def of(cls, request: AppRequest) -> "_Place":
        runtime, asked = request.runtime, request.query_params
        conversation, project_id = None, asked.get("project")
        if id := asked.get("conversation"):
            project_id = await request.require(Conversation, id)
            conversation = await runtime.conversations.get(id)
        if project_id:
            await request.require(Project, project_id)
        return cls(conversation, await runtime.projects.get(project_id) if project_id else None)

    async def permissions(self, request: AppRequest) -> PermissionContext:
        await at_folder(request, self.ids[1])
        permission_loader = request.runtime.permission_loader
        if self.conversation:
            return await permission_loader.for_conversation(self.conversation.id)
        return await permission_loader.for_project(self.project, Settings(), who=request.user)

    @property
    def ids(self) -> tuple[str | None, str | None]:
        conversation, project = self.conversation, self.project
        return conversation.id if conversation else None, project.id if project else None

    @property
    def query(self) -> str:
        return urlencode(
            {k: v for k, v in zip(("conversation", "project"), self.ids, strict=True) if v}
        )


@page()
async def show_rules(request: AppRequest) -> str:
    runtime, place = request.runtime, await _Place.of(request)
    permissions = await place.permissions(request)
    by_source: dict[str, list[Rule]] = {}
    for rule in permissions.rules.rules:
        if rule.source not in SCOPE_SOURCES.values():
            by_source.setdefault(rule.source, []).append(rule)
    return await framed(
        request,
        "rules.html",
        place=place,
        permissions=permissions,
        by_source=by_source,
        saved=(await runtime.saved_rules.page(_SAVED_RULES, *place.ids, who=request.user)).items,
        projects=(await runtime.projects.page(ALL_PROJECTS, request.user)).items,
        trust=await runtime.trust.report(place.project) if place.project else None,
    )


@action(needs=SETTINGS)
async def save_rule(request: AppRequest) -> Response[str]:
    form, place = await request.fields(), await _Place.of(request)
    new = checked(RuleToSave, **{key: form.get(key, "") for key in ("rule", "policy", "scope")})
    rule = NewRule(new.rule, new.policy, Scope(new.scope), *place.ids)
    await request.runtime.saved_rules.save(rule, request.user)
    return go_to(f"/rules?{place.query}")


@delete("/{id:str}", status_code=200, needs=SETTINGS)
async def revoke_rule(request: AppRequest, id: FromPath[str]) -> Response[str]:
    place = await _Place.of(request)
    await request.runtime.saved_rules.revoke(id, request.user)
    return go_to(f"/rules?{place.query}")


@action("/try", needs=READ)
async def try_call(request: AppRequest) -> str:
    form, place = await request.fields(), await _Place.of(request)
    permissions = await place.permissions(request)
    verdict, proposals = await permissions.check(
        *parse_shorthand(form.get("tool", ""), form.get("call"))
    )
    return request.templates.part("verdict", verdict, proposals, of="rule_parts.html")


@page("/suggestions")
async def suggestions(request: AppRequest) -> str:
    place = await _Place.of(request)
    await at_folder(request, place.ids[1])
    found = await request.runtime.backtests.suggest(
        AuditFilter(project_id=place.ids[1], reader=request.user)
    )
    return request.templates.part("suggestions", found, place, of="rule_parts.html")


router = Router(
    "/rules", route_handlers=[show_rules, save_rule, revoke_rule, try_call, suggestions]
)

"""The panels beside a conversation: its settings, and its project's changes."""

import asyncio
import contextlib
import json

from litestar import Router
from litestar.params import FromPath

from sayso.domain.errors import Forbidden, NotFound, NoWorker, Outdated
from sayso.domain.modes import Mode, find_mode
from sayso.domain.settings import Settings
from sayso.domain.values import fingerprint
from sayso.http.access import CHAT_OR_SETTINGS
from sayso.http.api.requests import ConversationChanges
from sayso.http.forwarding import at_folder_of
from sayso.http.pages.layout import action, page
from sayso.http.request import AppRequest, checked
from sayso.projects.changes import current_branch, uncommitted_changes
from sayso.store.tables import Conversation, Project

_TOOL = "tool:"


def _digest(conversation: Conversation) -> str:
    """Not its version, which a new title changes too."""
    return fingerprint(json.dumps([conversation.model, conversation.settings]))


async def _panel(request: AppRequest, conversation: Conversation, *, saved: bool) -> str:
    runtime = request.runtime
    permissions = await runtime.permission_loader.for_conversation(conversation.id)
    return request.templates.page(
        "settings.html",
        conversation=conversation,
        digest=_digest(conversation),
        permissions=permissions,
        own_mode=find_mode(permissions.settings.mode),
        modes={mode: runtime.permission_loader.scopes.why_unavailable(mode) for mode in Mode},
        tools=permissions.tool_verdicts(permissions.toolbox.available()),
        usage=await runtime.runs.usage(conversation.id),
        models=runtime.models,
        saved=saved,
    )


@page("/settings")
async def show_settings(request: AppRequest, id: FromPath[str]) -> str:
    await at_folder_of(request, id)
    return await _panel(request, await request.runtime.conversations.get(id), saved=False)


@action("/settings", needs=CHAT_OR_SETTINGS)
async def save_settings(request: AppRequest, id: FromPath[str]) -> str:
    await at_folder_of(request, id)
    form, conversations = await request.fields(), request.runtime.conversations
    conversation = await conversations.get(id)
    if form.get("digest") != _digest(conversation):
        problem = "These settings were changed elsewhere, so yours were not saved."
        raise Outdated(problem, "open them again")

    # What the form does not show, such as a client's rules and wildcards, is kept.
    chosen = {
        key.removeprefix(_TOOL): value for key, value in form.items() if key.startswith(_TOOL)
    }
    policies = {**conversation.settings.get("tool_policies", {}), **chosen}
    settings = conversation.settings | {
        "tool_policies": {name: policy for name, policy in policies.items() if policy != "default"},
        **{key: form.get(key) for key in ("mode", "instructions", "untrusted_content")},
    }
    changes = checked(
        ConversationChanges,
        model=form.get("model", "").strip() or None,
        settings=checked(Settings, **{key: value for key, value in settings.items() if value}),
    )
    saved = await conversations.patch(
        id, changes.edits(), request.user, [str(conversation.version)]
    )
    return await _panel(request, saved, saved=True)


async def _project_of(request: AppRequest, id: str) -> Project:
    if not (project_id := (await request.runtime.conversations.get(id)).project_id):
        raise NotFound("This conversation has no project.")
    await request.require(Project, project_id)
    return await request.runtime.projects.get(project_id)


async def _branch(request: AppRequest, id: str, project: Project) -> str | None:
    if not request.user.is_admin:
        permissions = await request.runtime.permission_loader.for_conversation(id)
        await asyncio.to_thread(permissions.workspace.check_repository)
    return await current_branch(project.path, request.runtime.environment)


@page("/project")
async def project_state(request: AppRequest, id: FromPath[str]) -> str:
    try:
        await at_folder_of(request, id)
    except NoWorker:
        return request.templates.part("no_worker_notice")
    runtime, project, branch = request.runtime, await _project_of(request, id), None
    with contextlib.suppress(Forbidden):
        branch = await _branch(request, id, project)
    others = await runtime.conversations.others_active_in(id, project.path)
    own = [other for other in others if other.owner_id == request.user.user_id]
    trust = await runtime.trust.report(project)
    return request.templates.part(
        "project_state", project, branch, own, len(others) - len(own), trust
    )


@page("/changes")
async def show_changes(request: AppRequest, id: FromPath[str]) -> str:
    await at_folder_of(request, id)
    project = await _project_of(request, id)
    branch = await _branch(request, id, project)
    changes = None
    if branch:
        runtime, is_restricted = request.runtime, not request.user.is_admin
        secrets = await (await runtime.permission_loader.for_conversation(id)).find_secrets()
        changes = await uncommitted_changes(
            project.path, runtime.environment, secrets, is_restricted=is_restricted
        )
    return await asyncio.to_thread(
        request.templates.page, "changes.html", id=id, branch=branch, changes=changes
    )


router = Router(
    "/conversations/{id:str}",
    route_handlers=[show_settings, save_settings, project_state, show_changes],
)

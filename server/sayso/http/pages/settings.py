"""The side panel that edits a conversation's settings."""

import json

from litestar import Router
from litestar.params import FromPath

from sayso.domain.effort import Effort
from sayso.domain.errors import Outdated
from sayso.domain.modes import Mode, find_mode
from sayso.domain.settings import Settings
from sayso.domain.values import fingerprint
from sayso.http.access import CHAT_OR_SETTINGS
from sayso.http.api.requests import ConversationChanges
from sayso.http.forwarding import forward_for_conversation
from sayso.http.pages.customization import list_customization
from sayso.http.pages.layout import action, page
from sayso.http.pages.settings_choices import SettingsChoices
from sayso.http.request import AppRequest, validate_form
from sayso.store.tables import Conversation

_TOOL_PREFIX = "tool:"
_PLAIN_FIELDS = ("effort", "mode", "instructions", "untrusted_content")


def _digest(conversation: Conversation) -> str:
    """Hash the model and settings to detect other edits. The version changes with the title too."""
    return fingerprint(json.dumps([conversation.model, conversation.settings]))


async def _render_panel(request: AppRequest, conversation: Conversation) -> str:
    runtime = request.runtime
    permissions = await runtime.permission_loader.for_conversation(conversation.id)
    return request.templates.render(
        "settings.html",
        conversation=conversation,
        digest=_digest(conversation),
        permissions=permissions,
        project_labels=await runtime.projects.labels(request.user),
        choices=SettingsChoices(permissions, request.user),
        own_mode=find_mode(permissions.settings.mode),
        modes={mode: runtime.permission_loader.scopes.why_unavailable(mode) for mode in Mode},
        tools=permissions.tool_verdicts(permissions.toolbox.available()),
        usage=await runtime.runs.usage(conversation.id),
        default_budget=runtime.budgets.default,
        models=runtime.models,
        efforts=list(Effort),
        listing=await list_customization(runtime.database, conversation.id, permissions),
    )


@page("/settings")
async def show_settings(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_conversation(request, id)
    return await _render_panel(request, await request.runtime.conversations.get(id))


@action("/settings", needs=CHAT_OR_SETTINGS)
async def save_settings(request: AppRequest, id: FromPath[str]) -> str:
    await forward_for_conversation(request, id)
    form = await request.text_fields()
    conversations = request.runtime.conversations
    conversation = await conversations.get(id)
    if form.get("digest") != _digest(conversation):
        problem = "These settings were changed elsewhere, so yours were not saved."
        raise Outdated(problem, "check them as they are now, then save again")

    # Keep the settings that the form does not show, such as a client's rules and wildcards.
    chosen = {
        key.removeprefix(_TOOL_PREFIX): value
        for key, value in form.items()
        if key.startswith(_TOOL_PREFIX)
    }
    policies = {**conversation.settings.get("tool_policies", {}), **chosen}
    settings = conversation.settings | {
        "tool_policies": {name: policy for name, policy in policies.items() if policy != "default"},
        **{key: form.get(key) for key in _PLAIN_FIELDS},
        "budget": form.get("budget", "").strip(),
    }
    changes = validate_form(
        ConversationChanges,
        model=form.get("model", "").strip() or None,
        settings=validate_form(
            Settings, **{key: value for key, value in settings.items() if value}
        ),
    )
    saved = await conversations.patch(
        id, changes.to_patch(), request.user, [str(conversation.version)]
    )
    return await _render_panel(request, saved)


router = Router("/conversations/{id:str}", route_handlers=[show_settings, save_settings])

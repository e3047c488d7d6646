"""Gives a notification its conversation's title, without the project's credentials."""

import os
from dataclasses import replace

from sayso.domain.errors import SaysoError
from sayso.permissions.loader import PermissionLoader
from sayso.store.tables import Conversation, Project
from sayso.tools.git.secret_scan import find_secret
from sayso.tools.masking.mask import Secrets

_ELLIPSIS = "…"


async def notification_title(
    permission_loader: PermissionLoader, conversation: Conversation
) -> str:
    """Return the masked title, or the project's name if the title cannot be made safe."""
    if not conversation.title:
        return "New conversation"

    project = None
    secrets = Secrets()
    if project_id := conversation.project_id:
        project = await permission_loader.database.read(
            lambda session: session.get(Project, project_id)
        )
    if project:
        if (found := await _secrets_of(permission_loader, conversation, project)) is None:
            return project.name
        secrets = found

    title = secrets.mask(conversation.title)
    if find_secret(title):  # It holds a well-known kind of token, which is in none of the files.
        return project.name if project else "Sayso"
    if title.endswith(_ELLIPSIS):  # A long title may have been cut in the middle of a credential.
        kept = title.removesuffix(_ELLIPSIS)
        return kept[: secrets.unfinished_from(kept)] + _ELLIPSIS
    return title


async def _secrets_of(
    permission_loader: PermissionLoader, conversation: Conversation, project: Project
) -> Secrets | None:
    """Return None if the project's files cannot be read here, as in a cluster's web process."""
    try:
        permissions = await permission_loader.for_conversation(conversation.id)
        if permissions.folder is None or not os.path.isdir(project.path):
            return None
        # A rule that shows a secret file to the model does not show it to a webhook.
        return await replace(permissions, rules=replace(permissions.rules, rules=())).find_secrets()
    except (SaysoError, OSError):
        return None

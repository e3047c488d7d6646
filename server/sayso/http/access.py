"""What each route needs of its caller. One that changes anything and does not say is refused."""

from dataclasses import dataclass

from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler

from sayso.accounts.access import Resource
from sayso.domain.actors import ALL_RIGHTS, Actor, Right
from sayso.http.request import AppRequest
from sayso.store.tables import (
    Approval,
    Artifact,
    Call,
    Conversation,
    Project,
    Question,
    Run,
    SavedRule,
)


@dataclass(frozen=True)
class Needs:
    any_of: tuple[Right, ...] = ()
    all_of: frozenset[Right] = frozenset()
    admin_to: str | None = None

    def check_scopes(self, who: Actor) -> None:
        if self.any_of:
            who.needs(*self.any_of)
        for right in sorted(self.all_of):
            who.needs(right)


NOTHING = Needs()
READ = Needs((Right.READ,))
CHAT = Needs((Right.CHAT,))
SETTINGS = Needs((Right.SETTINGS,))
APPROVE = Needs((Right.APPROVE,))
CHAT_OR_SETTINGS = Needs((Right.CHAT, Right.SETTINGS))
# With these a token could make itself a better one.
EVERY_SCOPE = Needs(all_of=ALL_RIGHTS)
MANAGE_USERS = Needs(all_of=ALL_RIGHTS, admin_to="manage users")
MANAGE_MEMBERS = Needs(all_of=ALL_RIGHTS, admin_to="change a project's members")
TRUST = Needs((Right.SETTINGS,), admin_to="trust a project")
MANAGE_MCP = Needs((Right.SETTINGS,), admin_to="manage the MCP servers")

_THINGS: dict[str, type[Resource]] = {
    "projects": Project,
    "conversations": Conversation,
    "runs": Run,
    "calls": Call,
    "approvals": Approval,
    "questions": Question,
    "artifacts": Artifact,
    "rules": SavedRule,
}


async def check_access(connection: ASGIConnection, handler: BaseRouteHandler) -> None:  # type: ignore[type-arg]
    """An `{id}` in a path is always of the kind that the word before it names."""
    request = AppRequest(connection.scope)
    if "user" not in request.scope:  # the guard has let it by as public
        return
    only_reads = request.method in ("GET", "HEAD", "OPTIONS")
    needs: Needs = handler.opt.get("needs", READ) if only_reads else handler.opt["needs"]
    needs.check_scopes(request.user)
    if "id" in request.path_params:
        kind = request.scope["path_template"].partition("/{id}")[0].rpartition("/")[2]
        await request.require(_THINGS[kind], request.path_params["id"])
    if needs.admin_to:
        request.user.require_admin(needs.admin_to)

"""Stores the grants that administrators give to users."""

import os
from collections.abc import Callable, Collection, Iterable

from sqlmodel import Session, col, select

from sayso.accounts.records import audit_access
from sayso.accounts.users import user_named
from sayso.domain.actors import Actor
from sayso.domain.errors import Invalid, NotFound, suggest
from sayso.domain.git_addresses import GitAddress, local_folder_of
from sayso.domain.grants import EVERYTHING, GrantKind, Grants
from sayso.domain.shapes import quoted
from sayso.store.account_tables import Grant
from sayso.store.database import Database
from sayso.store.tables import Project
from sayso.store.visibility import grants_of
from sayso.tools.git.client import strip_credentials

GrantRequests = Iterable[tuple[GrantKind, str]]

_MAX_TARGET_CHARS = 500


def _normalize(kind: GrantKind, text: str) -> str:
    """Return the target as it is stored. A password in an address is dropped."""
    text = text.strip()
    if not text or len(text) > _MAX_TARGET_CHARS or not text.isprintable():
        raise Invalid(f"A grant's target needs 1 to {_MAX_TARGET_CHARS} printable characters.")
    if kind is GrantKind.MCP or text == EVERYTHING:
        return text

    text = text.removesuffix("*") if text.endswith("/*") else text
    folder = local_folder_of(text)
    if folder and os.path.isabs(folder):
        return os.path.realpath(folder)
    if address := GitAddress.parse_grant(text):
        return str(address)
    raise Invalid(
        f"{quoted(strip_credentials(text))} is not a host, a repository's address or a full path.",
        "write it as example.com, example.com/acme, example.com/acme/app or /srv/git",
    )


def _grantee(session: Session, name: str) -> Actor:
    user = user_named(session, name)
    if user.is_admin:
        raise Invalid(f"{user.user_name} is an administrator, and needs no grants.")
    return user


def _audit(session: Session, row: Grant, user: Actor, by: Actor, *, granted: bool) -> None:
    change = "was granted" if granted else "lost"
    reason = f"{user.user_name} {change} {row.kind} access to `{row.target}`."
    facts = {"user": user.user_name, "kind": row.kind, "target": row.target, "granted": granted}
    audit_access(session, by.name, reason, facts)


class UserGrants:
    """Lists, adds and revokes users' grants. Each change is written to the audit log."""

    def __init__(self, database: Database, mcp_servers: Callable[[], Collection[str]]) -> None:
        """`mcp_servers` returns the names in mcp.yaml."""
        self._database = database
        self._mcp_servers = mcp_servers

    async def of(self, name: str) -> Grants:
        return await self._database.read(lambda s: grants_of(s, user_named(s, name)))

    async def by_user_id(self) -> dict[str, list[Grant]]:
        """Return the grants of every user who has any."""
        query = select(Grant).order_by(col(Grant.kind), col(Grant.target))
        grouped: dict[str, list[Grant]] = {}
        for row in await self._database.read(lambda session: session.exec(query).all()):
            grouped.setdefault(row.user_id, []).append(row)
        return grouped

    async def add(self, name: str, requests: GrantRequests, by: Actor) -> Grants:
        """Add all of these grants, or none. One that the user already has is left as it is."""
        by.require_admin("grant access")
        targets = dict.fromkeys((kind, _normalize(kind, text)) for kind, text in requests)

        def add(session: Session) -> Grants:
            user = _grantee(session, name)
            for kind, target in targets:
                if kind is GrantKind.MCP:
                    self._check_server(session, target)
                if session.get(Grant, (user.user_id, kind, target)) is None:
                    row = Grant(user_id=user.user_id, kind=kind, target=target)
                    session.add(row)
                    _audit(session, row, user, by, granted=True)
            return grants_of(session, user)

        return await self._database.write(add)

    async def revoke(self, name: str, requests: GrantRequests, by: Actor) -> Grants:
        """Revoke all of these grants, or none."""
        by.require_admin("revoke access")
        texts = list(requests)

        def revoke(session: Session) -> Grants:
            user = _grantee(session, name)
            for kind, text in texts:
                query = select(Grant).where(Grant.user_id == user.user_id, Grant.kind == kind)
                held = {row.target: row for row in session.exec(query.order_by(col(Grant.target)))}
                target = text if text in held else _normalize(kind, text)
                if target not in held:
                    problem = f"{user.user_name} has no {kind} grant {quoted(target)}."
                    raise NotFound(problem, suggest(target, held) if held else None)
                _audit(session, held[target], user, by, granted=False)
                session.delete(held[target])
            return grants_of(session, user)

        return await self._database.write(revoke)

    def _check_server(self, session: Session, target: str) -> None:
        """Refuse a misspelt name. A project's servers may be on a worker, so they go unchecked."""
        names = self._mcp_servers()
        project_id, _, server = target.partition("/")
        is_in_project = bool(server) and session.get(Project, project_id) is not None
        if target == EVERYTHING or target in names or is_in_project:
            return
        help = suggest(target, names) if names else "add it to mcp.yaml first"
        raise Invalid(
            f"There is no MCP server {quoted(target)}.",
            f"{help} (a project's own server is written PROJECT_ID/NAME)",
        )

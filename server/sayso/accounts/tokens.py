"""Issues and checks API tokens and browser sessions. Only their hashes are stored."""

import hashlib
import secrets
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from sqlmodel import Session, col, delete, select

from sayso.accounts.records import audit_access
from sayso.domain import limits
from sayso.domain.actors import ALL_RIGHTS, COMMAND_LINE, FIRST_ADMIN, OPERATOR, Actor, Right
from sayso.domain.errors import Conflict, Invalid, NotFound, suggest
from sayso.domain.shapes import quoted
from sayso.domain.values import now
from sayso.store.account_tables import Account, Invitation, Token
from sayso.store.database import Database
from sayso.store.visibility import user_as_actor

INVITATION_SECONDS = 300
_ID_CHARS = 16


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()


def _new_secret() -> str:
    return f"sayso_{secrets.token_urlsafe(32)}"


@dataclass(frozen=True, repr=False)
class SessionSecret:
    """The secret of a browser session, in two halves that the browser keeps apart."""

    cookie: str
    key: str

    @classmethod
    def new(cls) -> "SessionSecret":
        return cls(_new_secret(), _new_secret())

    @property
    def whole(self) -> str:
        # No secret holds a dot, so one that was issued whole cannot be passed off as two halves.
        return f"{self.cookie}.{self.key}"


@dataclass(frozen=True)
class TokenSummary:
    """What may be shown of an API token or a browser session."""

    id: str
    """The start of its digest, from which the secret cannot be found."""
    name: str
    is_session: bool
    scopes: list[Right]
    device: str | None
    created_at: datetime

    @classmethod
    def of(cls, token: Token) -> "TokenSummary":
        scopes = [right for right in Right if token.scopes is None or right in token.scopes]
        id = token.digest[:_ID_CHARS]
        return cls(id, token.name, token.is_session, scopes, token.device, token.created_at)


class Tokens:
    """Authenticates requests, and manages the tokens and sessions that they carry.

    The operator's token is `fixed`, or else a new one for each start. It is never stored.
    """

    def __init__(
        self, database: Database, fixed: str | None = None, name: str | None = None
    ) -> None:
        self._database = database
        secret = fixed or _new_secret()
        self._operator = replace(
            FIRST_ADMIN,
            name=name or ("SAYSO_TOKEN" if fixed else "start-up token"),
            digest=_digest(secret),
        )
        self.startup_token = None if fixed else secret
        """The token for this start's sign-in link, unless the operator has fixed one."""

    async def bearer(self, secret: str) -> Actor | None:
        digest = _digest(secret)
        if secrets.compare_digest(digest, self._operator.digest):
            return self._operator
        return await self._database.read(lambda s: self._actor(s, digest, is_session=False))

    async def browser(self, secret: SessionSecret) -> Actor | None:
        digest = _digest(secret.whole)
        return await self._database.read(lambda s: self._actor(s, digest, is_session=True))

    async def is_still_valid(self, actor: Actor) -> bool:
        """Whether the actor's token or session still exists. A stream must end when it does not."""
        if actor.digest == self._operator.digest:
            return True
        return bool(await self._database.read(lambda session: self._actor(session, actor.digest)))

    def _actor(
        self, session: Session, digest: str, *, is_session: bool | None = None
    ) -> Actor | None:
        token = session.get(Token, digest)
        if token is None or is_session not in (None, token.is_session):
            return None
        parent = token.parent
        if parent and parent != self._operator.digest and not session.get(Token, parent):
            return None
        if token.user_id != OPERATOR and session.get(Account, token.user_id) is None:
            return None
        user = user_as_actor(session, token.user_id)
        credential = token.name if token.is_session else f"token {token.name}"
        return replace(
            user,
            name=credential if user.user_id == OPERATOR else f"{user.user_name} ({credential})",
            digest=digest,
            rights=ALL_RIGHTS if token.scopes is None else frozenset(map(Right, token.scopes)),
        )

    async def sign_in(self, actor: Actor, device: str | None = None) -> SessionSecret:
        """Start a browser session. An actor with no digest signed in with a password."""
        secret = SessionSecret.new()
        # The start-up token changes at every start, and a restart must not sign anyone out.
        is_independent = actor is self._operator and self.startup_token is not None

        def add(session: Session) -> None:
            name = f"browser ({actor.name})"
            if actor.user_id != OPERATOR:
                token = session.get(Token, actor.digest)
                name = f"browser, token {token.name}" if token else "browser"
            row = _new_token(secret.whole, name, actor, is_session=True)
            row.parent = None if is_independent else actor.digest or None
            row.device = device
            session.add(row)

        await self._database.write(add)
        return secret

    async def invite(self, actor: Actor) -> str:
        """Return a short-lived code with which one more browser can sign in as this actor."""
        code = secrets.token_urlsafe(24)
        until = now() + timedelta(seconds=INVITATION_SECONDS)

        def add(session: Session) -> None:
            session.exec(delete(Invitation).where(col(Invitation.expires_at) < now()))
            session.add(Invitation(digest=_digest(code), inviter=actor.digest, expires_at=until))

        await self._database.write(add)
        return code

    async def redeem(self, code: str, device: str | None = None) -> SessionSecret | None:
        """Exchange an invitation for a session, which ends with the token behind the inviter's."""
        secret = SessionSecret.new()

        def add(session: Session) -> SessionSecret | None:
            if (invitation := session.get(Invitation, _digest(code))) is None:
                return None
            session.delete(invitation)
            is_operator = invitation.inviter == self._operator.digest
            actor = self._operator if is_operator else self._actor(session, invitation.inviter)
            if actor is None or invitation.expires_at < now():
                return None
            inviting = session.get(Token, actor.digest)
            row = _new_token(secret.whole, _phone_name(actor, inviting), actor, is_session=True)
            row.parent = inviting.parent if inviting and inviting.is_session else actor.digest
            row.device = device
            session.add(row)
            return secret

        return await self._database.write(add)

    async def sign_out(
        self, actor: Actor | None = None, *, user: Actor | None = None, by: str = COMMAND_LINE
    ) -> None:
        """End this browser's session, or all of one user's, or every browser's."""
        query = delete(Token).where(col(Token.is_session))
        if actor:
            query = query.where(col(Token.digest) == actor.digest)
        if user:
            query = query.where(col(Token.user_id) == user.user_id)

        def end(session: Session) -> None:
            session.exec(query)
            if actor is None:
                whose = f" of {user.user_name}" if user else ""
                audit_access(session, by, f"Every browser{whose} was signed out.")

        await self._database.write(end)

    async def create(self, name: str | None, rights: frozenset[Right], user: Actor) -> str:
        secret = _new_secret()
        name = name or f"client-{secrets.token_hex(3)}"
        if len(name) > limits.NAME_CHARS or not name.isprintable():
            raise Invalid("A token's name is too long, or has a character that cannot be shown.")

        def add(session: Session) -> None:
            if name in _api_tokens(session, user):
                raise Conflict(f"There is already a token {quoted(name)}.", "choose another name")
            session.add(_new_token(secret, name, replace(user, rights=rights), is_session=False))
            reason = f"{user.user_name} has a new token {quoted(name)}."
            audit_access(session, user.name, reason, {"scopes": sorted(rights)})

        await self._database.write(add)
        return secret

    async def clients(self, user: Actor) -> list[Token]:
        return list((await self._database.read(lambda s: _api_tokens(s, user))).values())

    async def of(self, user: Actor) -> list[TokenSummary]:
        """List the user's tokens and sessions that still work, the oldest first."""
        return (await self.by_user_id(user)).get(user.user_id, [])

    async def by_user_id(self, only: Actor | None = None) -> dict[str, list[TokenSummary]]:
        query = select(Token).order_by(col(Token.created_at))
        if only:
            query = query.where(Token.user_id == only.user_id)

        def read(session: Session) -> dict[str, list[TokenSummary]]:
            grouped: dict[str, list[TokenSummary]] = {}
            for row in session.exec(query).all():
                if self._actor(session, row.digest):
                    grouped.setdefault(row.user_id, []).append(TokenSummary.of(row))
            return grouped

        return await self._database.read(read)

    async def revoke(self, name: str, user: Actor) -> None:
        def remove(session: Session) -> None:
            clients = _api_tokens(session, user)
            if name not in clients:
                help = suggest(name, clients) if clients else None
                raise NotFound(f"There is no token {quoted(name)}.", help)
            _revoke(session, clients[name], user, by=user)

        await self._database.write(remove)

    async def end(self, id: str, user: Actor, by: Actor) -> None:
        """Revoke one of this user's tokens or sessions."""

        def remove(session: Session) -> None:
            rows = session.exec(select(Token).where(Token.user_id == user.user_id))
            if not (found := [row for row in rows if row.digest[:_ID_CHARS] == id]):
                raise NotFound(f"{user.user_name} has no token or session {quoted(id)}.")
            _revoke(session, found[0], user, by)

        await self._database.write(remove)

    async def end_all(self, user: Actor, by: Actor) -> None:
        """Revoke all of this user's tokens and sessions. Their password still works."""

        def remove(session: Session) -> None:
            for row in session.exec(select(Token).where(Token.user_id == user.user_id)).all():
                _revoke(session, row, user, by)

        await self._database.write(remove)


def _new_token(secret: str, name: str, user: Actor, *, is_session: bool) -> Token:
    return Token(
        digest=_digest(secret),
        name=name,
        is_session=is_session,
        user_id=user.user_id,
        scopes=None if user.rights == ALL_RIGHTS else sorted(user.rights),
    )


def _phone_name(actor: Actor, inviter: Token | None) -> str:
    """Name an invited session after the token from which it descends."""
    if inviter is None or actor.user_id == OPERATOR:
        return f"phone ({actor.name.partition('(')[2][:-1] or actor.name})"
    token = inviter.name.partition("token ")[2] if inviter.is_session else inviter.name
    return f"phone, token {token}" if token else "phone"


def _revoke(session: Session, token: Token, user: Actor, by: Actor) -> None:
    session.delete(token)
    kind = "session" if token.is_session else "token"
    audit_access(
        session, by.name, f"The {kind} {quoted(token.name)} of {user.user_name} was revoked."
    )


def _api_tokens(session: Session, user: Actor) -> dict[str, Token]:
    query = select(Token).where(~col(Token.is_session), Token.user_id == user.user_id)
    return {token.name: token for token in session.exec(query.order_by(col(Token.created_at)))}

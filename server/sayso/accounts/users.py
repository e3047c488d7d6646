"""Adds, lists and removes users, and signs them in."""

from sqlmodel import Session, col, delete, select, update

from sayso.accounts.names import look_alike, name_key, normalize_name, parse_new_name
from sayso.accounts.passwords import Passwords, count_attempt, forget_attempts
from sayso.accounts.records import audit_access
from sayso.domain.actors import FIRST_ADMIN, OPERATOR, Actor
from sayso.domain.errors import Conflict, Invalid, NotFound, suggest
from sayso.domain.settings import Settings
from sayso.domain.shapes import quoted
from sayso.domain.values import new_id
from sayso.policy.strictness import restrictions_only
from sayso.store.account_tables import Account, Member, Token
from sayso.store.database import Database
from sayso.store.tables import Conversation
from sayso.store.visibility import user_as_actor
from sayso.store.worktree_tables import Worktree


def _find(session: Session, name: str) -> Account | None:
    """Find an account by any spelling of its name."""
    key = name_key(name)
    if not key.isprintable():  # A database refuses some of these characters.
        return None
    if exact := session.exec(select(Account).where(Account.name == normalize_name(name))).first():
        return exact
    return next((row for row in session.exec(select(Account)) if name_key(row.name) == key), None)


def stored_name(session: Session, name: str) -> str:
    """Return a name as its account spells it, or as it would be stored if there is no account."""
    if name_key(name) == OPERATOR:
        return OPERATOR
    account = _find(session, name)
    return account.name if account else normalize_name(name)


def _account(session: Session, name: str) -> Account:
    if name_key(name) == OPERATOR:
        raise Invalid("The first administrator has a token, and no account.")
    if (account := _find(session, name)) is None:
        names = session.exec(select(Account.name).limit(20)).all()
        help = suggest(name, names) if names else "add one with `sayso users add`"
        raise NotFound(f"There is no user {quoted(name)}.", help)
    return account


def _require_free(session: Session, name: str) -> None:
    if account := _find(session, name):
        raise Conflict(f"There is already a user {quoted(account.name)}.", code="name_taken")
    for other in session.exec(select(Account.name)).all():
        if look_alike(name, other):
            problem = f"{quoted(name)} looks too much like the name of the user {quoted(other)}."
            raise Conflict(problem, "choose another name", code="name_taken")


def user_named(session: Session, name: str) -> Actor:
    if name_key(name) == OPERATOR:
        return FIRST_ADMIN
    return user_as_actor(session, _account(session, name).id)


def _hand_over(conversation: Conversation) -> None:
    """Give a removed user's conversation to the first administrator.

    What its settings allowed is dropped, since it would run with an administrator's access.
    """
    conversation.owner_id = OPERATOR
    settings = Settings.model_validate(conversation.settings)
    if (tightened := restrictions_only(settings)) != settings:
        conversation.settings = tightened.model_dump(mode="json", exclude_defaults=True)
        conversation.version += 1


class Users:
    """The accounts that sign in with a password. The first administrator has none."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._passwords = Passwords()

    async def add(self, name: str, password: str, actor: str, *, is_admin: bool = False) -> Account:
        name = parse_new_name(name)
        hashed = await self._passwords.hash(password)
        account = Account(id=new_id("user"), name=name, password_hash=hashed, is_admin=is_admin)

        def add(session: Session) -> Account:
            _require_free(session, name)
            session.add(account)
            audit_access(session, actor, f"The user {name} was added.", {"admin": is_admin})
            return account

        return await self._database.write(add)

    async def all(self) -> list[Account]:
        accounts = await self._database.read(lambda session: session.exec(select(Account)).all())
        return sorted(accounts, key=lambda account: name_key(account.name))

    async def exist(self) -> bool:
        query = select(Account.id).limit(1)
        return await self._database.read(lambda session: session.exec(query).first() is not None)

    async def named(self, name: str) -> Actor:
        return await self._database.read(lambda session: user_named(session, name))

    async def lock_out(self, name: str) -> None:
        """Void the user's password and tokens, so that no run starts during their removal."""

        def lock(session: Session) -> None:
            account = _account(session, name)
            account.password_hash = ""
            session.exec(delete(Token).where(col(Token.user_id) == account.id))

        await self._database.write(lock)

    async def remove(self, name: str, actor: str) -> None:
        """Delete the account. Its conversations pass to the first administrator."""

        def remove(session: Session) -> None:
            account = _account(session, name)
            session.exec(delete(Token).where(col(Token.user_id) == account.id))
            session.exec(delete(Member).where(col(Member.user_id) == account.id))
            theirs = select(Conversation).where(Conversation.owner_id == account.id)
            for conversation in session.exec(theirs.with_for_update()).all():
                _hand_over(conversation)
            their_worktrees = update(Worktree).where(col(Worktree.owner_id) == account.id)
            session.exec(their_worktrees.values(owner_id=OPERATOR))
            session.delete(account)
            audit_access(session, actor, f"The user {account.name} was removed.")

        await self._database.write(remove)

    async def set_password(self, name: str, password: str, by: Actor) -> None:
        """Set a password, and end the user's browser sessions except the one that sets it."""
        hashed = await self._passwords.hash(password)

        def change(session: Session) -> None:
            account = _account(session, name)
            account.password_hash = hashed
            others = col(Token.user_id) == account.id, col(Token.digest) != by.digest
            session.exec(delete(Token).where(col(Token.is_session), *others))
            forget_attempts(session, name_key(account.name))
            audit_access(session, by.name, f"The password of {account.name} was changed.")

        await self._database.write(change)

    async def check(self, name: str, password: str, address: str) -> Actor | None:
        """Return the user if the password is theirs. Raise TooManyTries at the attempt limit."""

        def begin(session: Session) -> Account | None:
            count_attempt(session, name_key(name), address)
            return _find(session, name)

        account = await self._database.write(begin)
        stored = account.password_hash if account else None
        if not await self._passwords.verify(password, stored) or account is None:
            return None

        def finish(session: Session) -> Actor | None:
            forget_attempts(session, name_key(account.name), address)
            current = session.get(Account, account.id)
            is_same = current and current.password_hash == stored
            return user_as_actor(session, account.id) if is_same else None

        return await self._database.write(finish)

"""The user behind a request, and what their token lets them do."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum

from sayso.domain.errors import Forbidden, Invalid, suggest
from sayso.domain.shapes import quoted

OPERATOR = "operator"
"""The id and the name of the first administrator, who has a token and no account."""
COMMAND_LINE = "command line"
"""The name in the audit log for what a `sayso` command does."""

# The audit log names the operator by a credential alone, and anyone else as `user (credential)`.
_OPERATOR_CREDENTIAL = re.compile(
    r"(?P<device>browser|phone) \((SAYSO_TOKEN|start-up token|token .*)\)"
    rf"|SAYSO_TOKEN|start-up token|{COMMAND_LINE}|token (?!.*\((browser|phone|token )).*"
)
_USER_AND_CREDENTIAL = re.compile(
    r"(?P<user>.+?) \((?:(?P<device>browser|phone)(?:, token .*)?|(?P<token>token .*))\)"
)
_SESSION_TOKEN = re.compile(r"browser(?: \(token (?P<operators>.*)\)|, token (?P<users>.*))")


class Right(StrEnum):
    """One scope of a token. No scope implies another."""

    READ = "read"
    CHAT = "chat"
    SETTINGS = "settings"
    APPROVE = "approve"
    GATE = "gate"


ALL_RIGHTS = frozenset(Right)


def parse_rights(names: Iterable[str]) -> frozenset[Right]:
    words = [word.strip() for name in names for word in name.split(",") if word.strip()]
    for word in words:
        if word not in list(Right):
            raise Invalid(f"{quoted(word)} is not a scope.", suggest(word, Right))
    if not words:
        raise Invalid("A token needs a scope.", suggest("", Right))
    return frozenset(map(Right, words))


@dataclass(frozen=True)
class Actor:
    """An authenticated user, with the scopes of the token or browser session in use."""

    name: str  # The user and their token or browser, as the audit log shows them.
    digest: str
    user_id: str
    user_name: str
    is_admin: bool
    rights: frozenset[Right] = ALL_RIGHTS

    def has(self, right: str) -> bool:
        return right in self.rights

    def needs(self, *any_of: Right, to: str = "do this") -> None:
        if self.rights.isdisjoint(any_of):
            problem = f"This token needs the `{any_of[0]}` scope to {to}."
            raise Forbidden(problem, "use a token that has it", code="missing_scope")

    def require_admin(self, to: str = "do this") -> None:
        if not self.is_admin:
            raise Forbidden(f"Only an administrator can {to}.", "ask one", code="not_admin")


FIRST_ADMIN = Actor(OPERATOR, "", OPERATOR, OPERATOR, is_admin=True)
COMMAND_LINE_ADMIN = replace(FIRST_ADMIN, name=COMMAND_LINE)
"""A `sayso` command opens the database itself, so it acts as the first administrator."""


def describe_user(user: str, viewer: str | None = None) -> str:
    """Turn a user's name into words for a reader whose user name is `viewer`."""
    return "you" if user == viewer else "the operator" if user == OPERATOR else user


def describe_actor(name: str, viewer: str | None = None) -> str:
    """Turn a stored `Actor.name` into words for a reader whose user name is `viewer`.

    A token is named, since a program may have used it. A browser is the usual way, and is not.
    """
    if found := _OPERATOR_CREDENTIAL.fullmatch(name):
        user = OPERATOR
        means = found["device"] or (name if name.startswith(("token ", COMMAND_LINE)) else "API")
    elif found := _USER_AND_CREDENTIAL.fullmatch(name):
        user, means = found["user"], found["device"] or found["token"]
    else:
        return name
    person = describe_user(user, viewer)
    return person if means == "browser" else f"{person} ({means})"


def describe_sign_in(name: str) -> str:
    """Say how a browser session began, given its stored name."""
    if name.startswith("phone"):
        return "Signed in with a link for a phone"
    if token := _SESSION_TOKEN.fullmatch(name):
        return f"Signed in with the token {token['operators'] or token['users']}"
    return "Signed in with a password" if name == "browser" else "Signed in with the server's token"

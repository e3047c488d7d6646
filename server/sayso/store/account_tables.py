"""The tables for users. The first administrator has no row, so few foreign keys point at them."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from sayso.domain.values import now


class Account(SQLModel, table=True):
    """A user who signs in with a password."""

    id: str = Field(primary_key=True)
    name: str = Field(unique=True)
    password_hash: str
    is_admin: bool
    created_at: datetime = Field(default_factory=now)


class Member(SQLModel, table=True):
    """A user's membership of a project."""

    project_id: str = Field(foreign_key="project.id", ondelete="CASCADE", primary_key=True)
    user_id: str = Field(primary_key=True, index=True)
    approves: bool = False


class Grant(SQLModel, table=True):
    """One user's access to a git address, a folder of repositories or an MCP server."""

    __tablename__ = "user_grant"

    user_id: str = Field(foreign_key="account.id", ondelete="CASCADE", primary_key=True)
    kind: str = Field(primary_key=True)
    target: str = Field(primary_key=True)


class Token(SQLModel, table=True):
    """A client's token or a browser's session, stored as its SHA-256."""

    digest: str = Field(primary_key=True)
    name: str
    is_session: bool
    parent: str | None = None
    """The digest of the token that opened this session. The session ends when that token does."""
    user_id: str = Field(index=True)
    scopes: list[str] | None = Field(default=None, sa_type=JSON)
    """None means all of them."""
    device: str | None = None
    created_at: datetime = Field(default_factory=now)


class Attempt(SQLModel, table=True):
    """A password sign-in that has not succeeded. These are counted, to limit guessing."""

    id: str = Field(primary_key=True)
    name: str
    address: str
    at: datetime = Field(default_factory=now, index=True)


class Invitation(SQLModel, table=True):
    """A one-time sign-in code for a phone, stored as its SHA-256."""

    digest: str = Field(primary_key=True)
    inviter: str
    """The digest of the token or session that created it."""
    expires_at: datetime

"""The tables of accounts. The first administrator has no row, so few columns refer to one."""

from datetime import datetime

from sqlmodel import Field, SQLModel

from sayso.domain.values import now


class Account(SQLModel, table=True):
    id: str = Field(primary_key=True)
    name: str = Field(unique=True)
    password_hash: str
    is_admin: bool
    created_at: datetime = Field(default_factory=now)


class Member(SQLModel, table=True):
    project_id: str = Field(foreign_key="project.id", ondelete="CASCADE", primary_key=True)
    user_id: str = Field(primary_key=True, index=True)
    approves: bool = False


class Grant(SQLModel, table=True):
    """One user's access to a git address, a folder of repositories or an MCP server."""

    __tablename__ = "user_grant"

    user_id: str = Field(foreign_key="account.id", ondelete="CASCADE", primary_key=True)
    kind: str = Field(primary_key=True)
    target: str = Field(primary_key=True)


class Attempt(SQLModel, table=True):
    """A sign-in with a password that has not succeeded."""

    id: str = Field(primary_key=True)
    name: str
    address: str
    at: datetime = Field(default_factory=now, index=True)


class Invitation(SQLModel, table=True):
    """A phone's sign-in code, by its SHA-256."""

    digest: str = Field(primary_key=True)
    inviter: str
    """The digest of the token or session that showed it."""
    expires_at: datetime

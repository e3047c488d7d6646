"""The tables for MCP servers: their tools' accepted definitions, and their sign-ins."""

from datetime import datetime

from sqlalchemy import JSON
from sqlmodel import Field, SQLModel

from sayso.domain.values import JsonObject


class McpPin(SQLModel, table=True):
    """The accepted definition of an MCP tool, by which a change to it is noticed."""

    __tablename__ = "mcp_pin"

    server: str = Field(primary_key=True)
    tool: str = Field(primary_key=True)
    definition: JsonObject = Field(sa_type=JSON)


class McpSecret(SQLModel, table=True):
    """OAuth tokens, registrations and sign-ins under way, in the MCP SDK's own format."""

    __tablename__ = "mcp_secret"

    key: str = Field(primary_key=True)
    value: str
    expires_at: datetime | None

"""API routes for the caller, users, and their grants and tokens."""

from datetime import datetime

from litestar import Router, delete, get, post
from litestar.params import FromPath, FromQuery, JSONBody
from pydantic import Field

from sayso.domain.actors import Right
from sayso.domain.grants import GrantKind
from sayso.http.access import MANAGE_USERS, NOTHING
from sayso.http.api.requests import NewGrant, NewUser
from sayso.http.api.responses import Listing, ResponseBody
from sayso.http.request import AppRequest


class User(ResponseBody):
    """An account."""

    name: str
    is_admin: bool
    created_at: datetime


class Grants(ResponseBody):
    """What a user may reach with the server's credentials."""

    is_admin: bool = Field(description="An administrator needs no grants, and has none.")
    git: list[str] = Field(description="Hosts, groups, repositories and folders.")
    mcp: list[str] = Field(description="MCP servers. A project's own is `PROJECT_ID/NAME`.")


class Token(ResponseBody):
    """An API token or a browser session, without its secret."""

    id: str
    name: str
    is_session: bool
    scopes: list[Right]
    device: str | None = Field(description="A session's browser and system, if they are known.")
    created_at: datetime


class Me(ResponseBody):
    """The caller, and their token's scopes."""

    user: str
    actor: str
    is_admin: bool
    scopes: list[Right]


@get("/me", summary="Say whose token this is, and what it may do", needs=NOTHING)
async def get_me(request: AppRequest) -> Me:
    actor = request.user
    return Me(
        user=actor.user_name, actor=actor.name, is_admin=actor.is_admin, scopes=sorted(actor.rights)
    )


@get("/users", summary="List users", needs=MANAGE_USERS)
async def list_users(request: AppRequest) -> Listing[User]:
    return Listing(items=[*map(User.model_validate, await request.runtime.users.all())], next=None)


@post("/users", summary="Add a user", needs=MANAGE_USERS)
async def add_user(request: AppRequest, data: JSONBody[NewUser]) -> User:
    users = request.runtime.users
    return User.model_validate(
        await users.add(data.name, data.password, request.actor, is_admin=data.is_admin)
    )


@delete("/users/{name:str}", summary="Stop a user's runs, and remove the user", needs=MANAGE_USERS)
async def delete_user(request: AppRequest, name: FromPath[str]) -> None:
    await request.runtime.offboarding.remove_user(name, request.user)


@get("/users/{name:str}/grants", summary="List a user's grants", needs=MANAGE_USERS)
async def get_grants(request: AppRequest, name: FromPath[str]) -> Grants:
    return Grants.model_validate(await request.runtime.grants.of(name))


@post(
    "/users/{name:str}/grants",
    summary="Grant a user git repositories or an MCP server",
    needs=MANAGE_USERS,
)
async def add_grant(request: AppRequest, name: FromPath[str], data: JSONBody[NewGrant]) -> Grants:
    wanted = [(GrantKind(data.kind), data.target)]
    return Grants.model_validate(await request.runtime.grants.add(name, wanted, request.user))


@delete("/users/{name:str}/grants", summary="Revoke a grant", needs=MANAGE_USERS)
async def delete_grant(
    request: AppRequest, name: FromPath[str], kind: FromQuery[GrantKind], target: FromQuery[str]
) -> None:
    await request.runtime.grants.revoke(name, [(kind, target)], request.user)


@get("/users/{name:str}/tokens", summary="List a user's tokens and sessions", needs=MANAGE_USERS)
async def list_tokens(request: AppRequest, name: FromPath[str]) -> Listing[Token]:
    tokens = await request.runtime.tokens.of(await request.runtime.users.named(name))
    return Listing(items=[*map(Token.model_validate, tokens)], next=None)


@delete(
    "/users/{name:str}/tokens/{token_id:str}",
    summary="Revoke one of a user's tokens or sessions",
    needs=MANAGE_USERS,
)
async def delete_token(request: AppRequest, name: FromPath[str], token_id: FromPath[str]) -> None:
    user = await request.runtime.users.named(name)
    await request.runtime.tokens.end(token_id, user, request.user)


@delete(
    "/users/{name:str}/tokens",
    summary="Revoke all of a user's tokens and sessions",
    needs=MANAGE_USERS,
)
async def delete_tokens(request: AppRequest, name: FromPath[str]) -> None:
    await request.runtime.tokens.end_all(await request.runtime.users.named(name), request.user)


router = Router(
    "/",
    route_handlers=[
        *(get_me, list_users, add_user, delete_user, get_grants, add_grant, delete_grant),
        *(list_tokens, delete_token, delete_tokens),
    ],
    tags=["Users"],
)

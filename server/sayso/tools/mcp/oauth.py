"""OAuth sign-in to MCP servers. The SDK runs the flow, and the database keeps the tokens."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta

from mcp.client.oauth import (
    AuthContext,
    Challenge,
    OAuthApp,
    OAuthError,
    PreRegistrationRequiredError,
    RegisteredClient,
    ServerSettings,
    StoreKey,
    UserAuth,
)
from sqlmodel import Session, col, delete

from sayso.config.fields import is_web_address
from sayso.config.mcp import ServerLaunch
from sayso.domain.causes import describe_cause
from sayso.domain.errors import Invalid
from sayso.domain.values import now
from sayso.store.database import Database
from sayso.store.mcp_tables import McpSecret

CALLBACK_PATH = "/mcp/oauth/{issuer_hash}/callback"

_USER = "operator"


class _Store:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def get(self, key: StoreKey, /) -> str | None:
        row = await self._database.read(lambda session: session.get(McpSecret, str(key)))
        return row.value if row and not (row.expires_at and row.expires_at <= now()) else None

    async def compare_and_set(
        self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        def swap(session: Session) -> bool:
            session.exec(delete(McpSecret).where(col(McpSecret.expires_at) <= now()))
            row = session.get(McpSecret, str(key), with_for_update=True)
            if (row.value if row else None) != expected:
                return False
            if value is None:
                session.delete(row)
            else:
                expires_at = None if ttl is None else now() + timedelta(seconds=ttl)
                session.merge(McpSecret(key=str(key), value=value, expires_at=expires_at))
            return True

        return await self._database.write(swap)


@contextmanager
def _translate_errors() -> Iterator[None]:
    try:
        yield
    except PreRegistrationRequiredError as error:
        problem = f"{error.issuer} does not let clients register themselves."
        help = f"register one there, with the redirect address {error.redirect_uri}, and put it "
        raise Invalid(problem, f"{help}under `oauth` in mcp.yaml", code="sign_in_failed") from None
    except (OAuthError, ValueError) as error:
        help = "start again from the MCP servers page"
        problem = f"The sign-in failed: {describe_cause(error)}."
        raise Invalid(problem, help, code="sign_in_failed") from None


def _app(database: Database, launches: Mapping[str, ServerLaunch]) -> OAuthApp:
    async def settings(context: AuthContext) -> ServerSettings:
        launch = launches.get(context.account or "")
        oauth = launch.oauth if launch and launch.url == context.server_url else None
        return ServerSettings(client=RegisteredClient(**oauth.model_dump()) if oauth else None)

    return OAuthApp("Sayso", store=_Store(database), server_settings=settings)


async def finish_sign_in(
    database: Database, launches: Mapping[str, ServerLaunch], callback_url: str, browser: str
) -> str:
    """Store the tokens, and return the name of the server that they are for."""
    with _translate_errors():
        app = _app(database, launches)
        result = await app.finish_authorization(callback_url, user_id=_USER, session_id=browser)
    return result.account or ""


class OAuthSignIn:
    """The operator's OAuth sign-in to one MCP server."""

    def __init__(self, database: Database, server: str, launch: ServerLaunch) -> None:
        app = _app(database, {server: launch})
        self.auth: UserAuth = app.auth(launch.url, user_id=_USER, account=server)
        self.scope_challenge: Challenge | None = None
        """The server's request for more scopes, which the next sign-in asks for."""

    async def start(self, own_url: str, browser: str) -> str:
        """Return the address to send the browser to. Only that browser can finish the sign-in."""
        with _translate_errors():
            request = await self.auth.start_authorization(
                self.scope_challenge, session_id=browser, redirect_uri=own_url + CALLBACK_PATH
            )
            if not is_web_address(request.url):
                raise ValueError("the server's sign-in page is not a web address")
        return request.url

    async def is_signed_in(self) -> bool:
        return (await self.auth.status()).state == "authorized"

    async def sign_out(self) -> None:
        with _translate_errors():
            await self.auth.delete_tokens()

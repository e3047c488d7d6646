"""Says in plain words why an HTTP request failed."""

import errno
import re
import socket
import ssl
from collections.abc import Iterator

import httpx2

_MAX_DEPTH = 10
_NO_ROUTE = (errno.ENETUNREACH, errno.EHOSTUNREACH)

# One failure is a chain of errors, from the library's down to the system's. The first row that
# matches any of them wins, so the more exact rows come first.
_REASONS: tuple[tuple[tuple[type[BaseException], ...], str], ...] = (
    ((TimeoutError, httpx2.TimeoutException), "the server did not answer in time"),
    ((socket.gaierror,), "the host's name could not be found"),
    ((ConnectionRefusedError,), "the connection was refused"),
    ((ConnectionResetError, BrokenPipeError, ssl.SSLEOFError), "the server closed the connection"),
    ((httpx2.RemoteProtocolError,), "the server hung up early, or did not speak HTTP"),
    ((httpx2.ReadError, httpx2.WriteError), "the connection broke"),
    ((ssl.SSLError,), "the server does not speak HTTPS here, or not in a form that is accepted"),
    ((httpx2.ConnectError,), "no connection could be made"),
    ((httpx2.NetworkError,), "the connection broke"),
    ((httpx2.DecodingError,), "the server's answer could not be decompressed"),
    ((httpx2.TooManyRedirects,), "there were too many redirects"),
    ((httpx2.InvalidURL, httpx2.UnsupportedProtocol), "the address is not valid"),
    ((httpx2.LocalProtocolError, UnicodeError), "a header or the address has a bad character"),
    # httpx raises these two as it sets up a proxy.
    ((ValueError, ImportError), "the proxy that the server's variables name cannot be used"),
)


def describe_network_failure(error: BaseException) -> str:
    """Return a phrase with no full stop.

    The library's own message is not quoted, because it can repeat a header or an address that
    holds a token.
    """
    chain = list(_chain(error))
    exact = filter(None, map(_exact_reason, chain))
    general = (why for kinds, why in _REASONS if any(isinstance(each, kinds) for each in chain))
    return next(exact, None) or next(general, "the request could not be made")


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error and those that led to it."""
    for _ in range(_MAX_DEPTH):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ or error.__context__


def _exact_reason(error: BaseException) -> str | None:
    match error:
        case ssl.SSLCertVerificationError(verify_message=str(why)):
            return f"the server's certificate was not accepted ({why.removesuffix('.')})"
        case httpx2.ProxyError():
            status = re.match(r"\d{3}\b", str(error))
            return "the proxy refused the request" + (f" with status {status[0]}" if status else "")
        case OSError() if error.errno in _NO_ROUTE:
            return "there is no route to the host"
    return None

"""The addresses that web_fetch may connect to."""

from sayso.sandbox.addresses import Address, is_listed, is_public, resolve
from sayso.tools.base import ToolFailed


async def checked_addresses(host: str, listed: list[str]) -> list[Address]:
    """Connect to one of these, never to the name: a second look-up could answer differently."""
    try:
        addresses = await resolve(host)
    except (OSError, UnicodeError):
        raise ToolFailed(f"The host {host} could not be found.") from None
    for address in addresses:
        if not is_public(address) and not is_listed(host, address, listed):
            problem = f"{host} is at {address}, a private or local address, so it was not fetched."
            raise ToolFailed(problem, "the operator can list it in web_fetch.allow_private")
    return addresses

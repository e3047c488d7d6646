"""Decides whether an allowed host may be at a private address, and warns a card of a refusal."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from ipaddress import ip_address

from sayso.policy.hosts import host_without_port, is_ip_address, matches_host, pattern_covers
from sayso.sandbox.addresses import Address, is_listed, is_public, resolve
from sayso.sandbox.package_settings import Mirror, account_mirrors
from sayso.sandbox.profile import Profile

_LOOKUP_SECONDS = 2


def is_mirror(mirrors: Iterable[Mirror], host: str, port: int) -> bool:
    return any(each.port == port and matches_host(each.host, host, port) for each in mirrors)


def refused_address(
    profile: Profile, mirrors: Iterable[Mirror], host: str, port: int, addresses: Iterable[Address]
) -> Address | None:
    """Return a private address that the host may not have. `mirrors` are the account's own."""
    # Whoever runs Sayso chose that mirror. Other users get nothing of the account's by default.
    if profile.is_admin and is_mirror(mirrors, host, port):
        return None
    listed = profile.private_hosts(host, port)
    return next((a for a in addresses if not is_public(a) and not is_listed(host, a, listed)), None)


def how_to_allow(host: str) -> str:
    return f"The operator can add {host} to sandbox.network.allowPrivate in sayso.yaml."


async def private_host_warnings(profile: Profile) -> list[str]:
    """Warn of each host that one command asks for and that the proxy would refuse as private.

    A name can itself carry data out, so it is looked up only if the user's own settings hold it.
    """
    if profile.network != "domains" or not profile.hosts:
        return []
    mirrors = await asyncio.to_thread(account_mirrors, profile)
    allowed_before = replace(profile, hosts=()).allowed_hosts
    own_names = set(map(host_without_port, (*allowed_before, *(each.host for each in mirrors))))

    async def warn(pattern: str) -> str | None:
        host = host_without_port(pattern)
        addresses = await _addresses_of(host, may_look_up=host in own_names and "*" not in host)
        port = _port_of(pattern, mirrors)
        if address := refused_address(profile, mirrors, host, port, addresses):
            problem = f"Even if you allow this, the sandbox will refuse {host}"
            return f"{problem}, since the address {address} is private. {how_to_allow(host)}"
        return None

    return list(filter(None, await asyncio.gather(*map(warn, profile.hosts))))


def _port_of(pattern: str, mirrors: Iterable[Mirror]) -> int:
    """The port that a command most likely means by this host."""
    if (port := pattern.rpartition(":")[2]).isdigit() and ":" in pattern:
        return int(port)
    return next((mirror.port for mirror in mirrors if pattern_covers(pattern, mirror.host)), 443)


async def _addresses_of(host: str, *, may_look_up: bool) -> list[Address]:
    if is_ip_address(host):
        return [ip_address(host)]
    if f".{host}".endswith(".localhost"):
        return [ip_address("127.0.0.1")]
    if not may_look_up:
        return []
    try:
        return await asyncio.wait_for(resolve(host), _LOOKUP_SECONDS)
    except (OSError, UnicodeError):
        return []

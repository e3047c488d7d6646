"""Decides which network addresses a model may make the server connect to."""

import asyncio
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

Address = IPv4Address | IPv6Address

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_IPV6 = ip_network("2000::/3")
# Older Pythons count the first as global. The second is a cloud provider's service on the host.
_NOT_PUBLIC = (ip_network("192.0.0.0/24"), ip_network("168.63.129.16/32"))


async def resolve(host: str) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(entry[4][0]) for entry in found))


def _embedded_ipv4(address: Address) -> Address:
    """The IPv4 address that is embedded in an IPv6 one, or else the address itself."""
    if isinstance(address, IPv4Address):
        return address
    if address in _NAT64:
        return IPv4Address(address.packed[-4:])
    return address.ipv4_mapped or address.sixtofour or address


def is_public(address: Address) -> bool:
    address = _embedded_ipv4(address)
    if address.version == 6 and address not in _GLOBAL_IPV6:
        return False
    special = address.is_multicast or any(address in network for network in _NOT_PUBLIC)
    return address.is_global and not special


def is_listed(host: str, address: Address, listed: Iterable[str]) -> bool:
    """Whether the operator has named this host, its address, or a network that holds it."""
    for entry in listed:
        try:
            if _embedded_ipv4(address) in ip_network(entry, strict=False):
                return True
        except ValueError:
            if entry.lower().rstrip(".") == host.lower().rstrip("."):
                return True
    return False

"""Parses and matches host patterns: `example.com`, `*.example.com` and `10.0.0.5:8080`."""

import contextlib
import re
from ipaddress import ip_address

from sayso.policy.wildcards import fits

HOST_HELP = "write it like example.com, *.example.com or example.com:8080"

_PATTERN = re.compile(r"(\*\.)?([a-z0-9_-]+(?:\.[a-z0-9_-]+)*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?")


def normalize_host(host: str) -> str:
    with contextlib.suppress(UnicodeError):
        host = host.encode("idna").decode()
    return host.lower().rstrip(".")


def parse_host_pattern(text: str) -> str | None:
    """Return the normal form, or None if it is not a host or is as wide as `*` or `*.com`."""
    name, colon, port = text.strip().rpartition(":")
    has_port = colon and port.isdigit()
    pattern = f"{normalize_host(name)}:{port}" if has_port else normalize_host(text.strip())
    found = _PATTERN.fullmatch(pattern) if len(pattern) < 260 else None
    if not found or (found[1] and "." not in found[2]) or not 0 < int(found[3] or 1) < 65536:
        return None
    return pattern


def host_without_port(pattern: str) -> str:
    return re.sub(r":[0-9]+$", "", pattern).strip("[]") if "]" in pattern else pattern.split(":")[0]


def matches_host(pattern: str, host: str, port: int | None) -> bool:
    """Whether the pattern matches. A pattern without a port matches every port."""
    wanted = re.search(r"^(?:[^:]*|\[.*\]):([0-9]+)$", pattern)
    name = host_without_port(pattern) if wanted else pattern.strip("[]")
    return fits(name, normalize_host(host), "*") and (not wanted or int(wanted[1]) == port)


def pattern_covers(pattern: str, other: str) -> bool:
    """Whether `pattern` matches every host that `other` does."""
    port = re.search(r":([0-9]+)$", other)
    return matches_host(pattern, host_without_port(other), int(port[1]) if port else None)


def is_ip_address(name: str) -> bool:
    try:
        ip_address(name)
    except ValueError:
        return False
    return True

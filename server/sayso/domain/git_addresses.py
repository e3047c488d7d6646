"""Git addresses in one normal form, so that they can be compared with grants."""

import re
from dataclasses import dataclass
from urllib.parse import unquote

_HOST = r"(?P<host>\w[\w.-]*|\[[0-9a-f:.]+\])"
_PORT = r"(?::(?P<port>\d{1,5}))?"
_USER = r"(?:(?P<user>\w[\w.-]*)@)?"
_PATH = r"(?P<path>/.*)?"
_FLAGS = re.ASCII | re.IGNORECASE

# These accept less than git does. None matches an address that git and curl could read differently.
_FORMS = (
    re.compile(rf"(?P<scheme>https?)://(?:[\w.~%:+=-]+@)?{_HOST}{_PORT}{_PATH}", _FLAGS),
    re.compile(rf"(?P<scheme>ssh)://{_USER}{_HOST}{_PORT}{_PATH}", _FLAGS),
    re.compile(rf"(?P<scheme>git)://{_HOST}{_PORT}{_PATH}", _FLAGS),
    re.compile(rf"{_USER}{_HOST}:(?!//)(?P<path>[^:]*)", _FLAGS),
)
_NORMAL_FORM = re.compile(rf"{_USER}{_HOST}{_PORT}{_PATH}", _FLAGS)
_SEGMENT = re.compile(r"(?![. ]+$)[\w.~+ -]+")
_DEFAULT_PORTS = {"http": 80, "https": 443, "ssh": 22, "git": 9418}


@dataclass(frozen=True)
class GitAddress:
    """A repository, or a group of repositories, on the network.

    The protocol is not part of it: `https://example.com/acme/app.git` and
    `git@example.com:acme/app` are both `example.com/acme/app`. A port other than the protocol's
    default, and an SSH user other than `git`, are part of the host.
    """

    host: str
    path: tuple[str, ...]

    @classmethod
    def parse(cls, address: str) -> "GitAddress | None":
        """Read an address as git would. Returns None for a folder and for anything ambiguous."""
        for form in _FORMS:
            if found := form.fullmatch(address):
                return cls._from_fields(found.groupdict())
        return None

    @classmethod
    def parse_grant(cls, text: str) -> "GitAddress | None":
        """Read the normal form, such as `example.com:3000/acme`, or else a git address."""
        found = _NORMAL_FORM.fullmatch(text)
        return cls._from_fields(found.groupdict()) if found else cls.parse(text)

    @classmethod
    def _from_fields(cls, fields: dict[str, str | None]) -> "GitAddress | None":
        host = str(fields["host"]).lower()
        port = fields.get("port")
        if port and int(port) != _DEFAULT_PORTS.get((fields.get("scheme") or "").lower()):
            host = f"{host}:{int(port)}"
        if fields.get("user") not in (None, "git"):
            host = f"{fields['user']}@{host}"

        path = (fields["path"] or "").strip("/").removesuffix(".git")
        segments = tuple(unquote(segment) for segment in path.split("/")) if path else ()
        # A server could resolve `..`, or an escaped slash, to a path outside the grant.
        return cls(host, segments) if all(map(_SEGMENT.fullmatch, segments)) else None

    def contains(self, other: "GitAddress") -> bool:
        return self.host == other.host and other.path[: len(self.path)] == self.path

    def __str__(self) -> str:
        return "/".join((self.host, *self.path))


def local_folder_of(address: str) -> str | None:
    """Return the folder that git would read, or None if the address is not a folder."""
    local = re.sub(r"^file://[^/]*(.*)", lambda found: unquote(found[1]), address, flags=re.S)
    return None if local == address and re.match(r"[^/]*:", address) else local

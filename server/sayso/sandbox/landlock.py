"""The Landlock back end, and the kernel calls behind it."""

import contextlib
import ctypes
import errno
import os
import platform
import socket
import stat
import struct
import sys
from collections.abc import Iterable, Iterator, Sequence

from sayso.config.sandbox import SandboxConfig
from sayso.domain.errors import SandboxFailed
from sayso.domain.paths import is_under
from sayso.sandbox import libc
from sayso.sandbox.backend import NO_LOOPBACK, SHARED_LOOPBACK, Backend, Launch
from sayso.sandbox.glob_paths import list_folder
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.layout_builder import build_layout
from sayso.sandbox.perl import SYSTEM_CALLS
from sayso.sandbox.profile import Profile

# These are from linux/landlock.h. Each ABI_ constant is the first version that has the feature.
_CREATE_RULESET, _ADD_RULE = 444, 445
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_REFER, _TRUNCATE, _RESOLVE_UNIX = 1 << 13, 1 << 14, 1 << 16
_EVERYTHING = (1 << 15) - 1
_ON_FILES = _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
_SCOPE_SOCKETS_AND_SIGNALS = 3
ABI_TRUNCATE, ABI_SCOPES, ABI_SOCKETS = 3, 6, 9

_DEVICES = ("null", "zero", "full", "random", "urandom", "shm")
_AUDIT_ARCH = {"x86_64": 0xC000003E, "aarch64": 0xC00000B7}
_IO_URING_SETUP = 425


def _syscall(number: int, *arguments: int | bytes | None) -> int:
    wide = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    return libc.call("syscall", number, *wide)


def kernel_abi() -> int:
    """The kernel's version of Landlock, or 0 if it has none."""
    try:
        return _syscall(_CREATE_RULESET, None, 0, 1) if sys.platform == "linux" else 0
    except OSError:
        return 0


def _create_ruleset(abi: int, handled: int, grants: Iterable[tuple[str, int]]) -> int:
    """Create a ruleset. On newer kernels it also blocks sockets and signals to the outside."""
    handled |= _RESOLVE_UNIX if abi >= ABI_SOCKETS else 0
    attributes = struct.pack(
        "QQQ", handled, 0, _SCOPE_SOCKETS_AND_SIGNALS if abi >= ABI_SCOPES else 0
    )
    ruleset = _syscall(_CREATE_RULESET, attributes, len(attributes), 0)
    for path, rights in grants:
        with contextlib.suppress(OSError):  # A path that cannot be granted stays denied.
            target = os.open(path, os.O_PATH | os.O_NOFOLLOW)
            try:
                rights &= _EVERYTHING if stat.S_ISDIR(os.fstat(target).st_mode) else _ON_FILES
                _syscall(_ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, target), 0)
            finally:
                os.close(target)
    return ruleset


def socket_ruleset(abi: int) -> int | None:
    """A ruleset that blocks host sockets in bubblewrap, whose read-only mounts do not."""
    return _create_ruleset(abi, _REFER, [("/", _REFER)]) if abi >= ABI_SCOPES else None


def _socket_filter(families: Sequence[int]) -> bytes:
    """A seccomp program that allows sockets of these families only.

    It also refuses io_uring and other architectures' calls, which could make a socket too.
    """
    assert SYSTEM_CALLS
    load, equals, at_least, give = 0x20, 0x15, 0x35, 0x06
    count = len(families)
    # Each step is (operation, steps to skip if true, steps to skip if false, operand).
    program = [
        (load, 0, 0, 4),  # the architecture
        (equals, 0, count + 5, _AUDIT_ARCH[platform.machine()]),
        (load, 0, 0, 0),  # the call's number
        (at_least, count + 3, 0, 0x40000000),  # an x32 call
        (equals, count + 2, 0, _IO_URING_SETUP),
        (equals, 0, count + 2, SYSTEM_CALLS["socket"]),
        (load, 0, 0, 16),  # the first argument
        *((equals, count - index, 0, family) for index, family in enumerate(families)),
        (give, 0, 0, 0x00050000 | errno.EACCES),  # refuse
        (give, 0, 0, 0x7FFF0000),  # allow
    ]
    return b"".join(struct.pack("HBBI", *step) for step in program)


def _readable(layout: Layout, folder: str) -> Iterator[str]:
    """Yield the paths to grant so that all of a folder is readable, but for its listed paths."""
    if not any(path != folder and is_under(path, folder) for path in layout.paths):
        yield folder
        return
    for entry in list_folder(folder):
        if entry.path not in layout.paths and not entry.is_symlink():
            yield from _readable(layout, entry.path)


def _grants(layout: Layout) -> Iterator[tuple[str, int]]:
    yield "/", _READ_DIR
    yield from ((f"/dev/{name}", _EVERYTHING) for name in _DEVICES)
    for path, access in layout.paths.items():
        if access is Access.WRITE:
            yield path, _EVERYTHING
        elif access is Access.READ:
            yield from ((each, _READ_FILE | _EXECUTE) for each in _readable(layout, path))


class Landlock(Backend):
    """Confines a command without namespaces. It only grants, so it cannot close part of a grant."""

    name = "Landlock"
    write_errors = (errno.EACCES,)

    def __init__(self, abi: int) -> None:
        self._abi = abi

    def check(self, config: SandboxConfig) -> None:
        if self._abi < ABI_TRUNCATE:
            raise self.cannot("run on this kernel", "it needs Linux 6.2, with Landlock switched on")
        self.check_launcher()
        if config.network.mode == "domains":
            help = "for Landlock, set sandbox.network to closed or open"
            raise self.cannot("limit the network to a list of domains", help)
        if config.backend == "auto" and not self.guards_project(config):
            help = "make sandbox.filesystem read-only, or accept that with `backend: landlock`"
            raise self.cannot("keep git's hooks read-only in a writable project", help)

    def guards_project(self, config: SandboxConfig) -> bool:
        return config.filesystem.mode == "read-only" and not config.filesystem.allow_write

    def gaps(self, config: SandboxConfig) -> list[str]:
        gaps = [
            "A command can change any file's mode and times, and list hidden folders.",
            "A token in git's config stays readable, and /dev/shm is shared.",
        ]
        if not self.guards_project(config):
            gaps.insert(0, "Git's hooks and config, and the project's settings, may be writable.")
            gaps.insert(1, "From a worktree, the checkout's HEAD, index and branch are writable.")
        gaps.append(SHARED_LOOPBACK if config.network.mode == "open" else NO_LOOPBACK)
        if self._abi < ABI_SCOPES:
            gaps.append("A command can signal the account's other processes.")
        if self._abi < ABI_SOCKETS:
            gaps.append("A command can send a datagram to a host socket, but can open no other.")
        return gaps

    def build_layout(self, profile: Profile) -> Layout:
        return build_layout(profile, guards=False)

    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        layout = launch.layout
        layout.paths |= {p: Access.HIDDEN for p in layout.copies if p not in layout.git_configs}
        if holes := layout.holes():
            problem = f"Landlock cannot shut {holes[0]}, since it is in a writable folder."
            raise SandboxFailed(problem, "use bubblewrap, or make the project read-only")
        layout.paths |= dict.fromkeys(("/dev", "/run/user", "/run/secrets"), Access.HIDDEN)

        families = [socket.AF_UNIX] if self._abi >= ABI_SOCKETS else []
        if profile.network == "open":
            families += [socket.AF_INET, socket.AF_INET6, socket.AF_NETLINK]
        ruleset = _create_ruleset(self._abi, _EVERYTHING, _grants(layout))
        seccomp = _socket_filter(families)
        launch.argv = launch.wrap_in_launcher(argv, ruleset=ruleset, seccomp=seccomp)

"""What a back end does: it turns a profile into a command line that enforces it."""

import errno
import fcntl
import os
import platform
import shutil
import socket
import sys
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from sayso.config.sandbox import SandboxConfig
from sayso.domain.errors import SandboxFailed
from sayso.sandbox.layout import Layout, build_layout
from sayso.sandbox.profile import Profile

PROXY_PORT = 3128

_LAUNCHER = Path(__file__).with_name("launcher.pl")
_CALL_NAMES = ("close", "sendmsg", "prctl", "capset", "socket", "unshare")
SYSTEM_CALLS = {
    "x86_64": dict(zip(_CALL_NAMES, (3, 46, 157, 126, 41, 272), strict=True)),
    "aarch64": dict(zip(_CALL_NAMES, (57, 211, 167, 91, 198, 97), strict=True)),
}.get(platform.machine())


@cache
def _perl() -> str | None:
    return shutil.which("perl", path=os.defpath) or shutil.which("perl")


def move_to_high_fd(descriptor: int, stack: ExitStack) -> int:
    """Takes it over, under a new number. Low ones belong to the shell that starts the command."""
    moved = fcntl.fcntl(descriptor, fcntl.F_DUPFD_CLOEXEC, 20)
    os.close(descriptor)
    stack.callback(os.close, moved)
    return moved


@dataclass
class Launch:
    """One command on its way into a sandbox. `stack` is unwound when the command has ended."""

    stack: ExitStack
    folder: Path
    """Sayso's own folder for this command, which is removed afterwards."""
    layout: Layout = field(default_factory=Layout)
    argv: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    descriptors: list[int] = field(default_factory=list)
    channel: socket.socket | None = None
    """Gets one byte once the command is confined, with the proxy's socket if that is inside."""
    listener: socket.socket | None = None
    """The proxy's socket, if that is outside."""
    notes: list[str] = field(default_factory=list)
    """For the model, once the command has ended."""
    has_failed: bool = False
    """The sandbox refused part of the work, so the call fails whatever its exit code."""

    def fail(self, note: str | None) -> None:
        """Fail the call with this note, if there is one."""
        if note:
            self.notes.append(note)
            self.has_failed = True

    def inherit(self, descriptor: int) -> int:
        self.descriptors.append(moved := move_to_high_fd(descriptor, self.stack))
        return moved

    def through_launcher(
        self,
        argv: Sequence[str],
        *,
        listen: bool = False,
        ruleset: int | None = None,
        seccomp: bytes = b"",
        links: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Wrap a command in launcher.pl. `links` maps each link to the file that it is to cover."""
        ours, theirs = socket.socketpair()
        self.channel = self.stack.enter_context(ours)
        ours.setblocking(False)
        script, writer = os.pipe()  # the file itself is hidden from the sandbox
        with open(writer, "wb") as pipe:
            pipe.write(_LAUNCHER.read_bytes())

        plan: list[int | str] = [self.inherit(theirs.detach()), PROXY_PORT if listen else 0]
        plan += [0 if ruleset is None else self.inherit(ruleset), seccomp.hex()]
        calls = ("close", "sendmsg", "prctl", "capset", "unshare")
        plan += [(SYSTEM_CALLS or {}).get(name, 0) for name in calls]
        plan += [len(links or {}), *(path for pair in (links or {}).items() for path in pair)]
        self.env["PERL_BADLANG"] = "0"  # or it complains of a locale that is not installed
        return [str(_perl()), "-f", f"/dev/fd/{self.inherit(script)}", *map(str, plan), *argv]


class Backend(ABC):
    name: str
    write_errors: tuple[int, ...] = (errno.EROFS, errno.EBUSY)
    """The errors with which it refuses a write."""

    @abstractmethod
    def check(self, config: SandboxConfig) -> None:
        """Raise SandboxFailed unless it works here, and can hold these settings."""

    @abstractmethod
    def gaps(self, config: SandboxConfig) -> list[str]:
        """What it does not enforce here."""

    def guards_project(self, config: SandboxConfig) -> bool:
        """Whether git's hooks and config, and the project's settings, are read-only."""
        return True

    def keeps_git_settings(self) -> bool:
        """Whether a command can set a branch's upstream, though git's config is guarded."""
        return False

    def temp_dir(self, profile: Profile) -> str:
        """Where a command finds its scratch folder."""
        return profile.scratch

    def scratch_path_on_host(self, profile: Profile, path: str) -> str | None:
        """Where a command's path is on the host, if it is in the scratch folder."""
        return path if f"{path}/".startswith(f"{profile.scratch}/") else None

    def build_layout(self, profile: Profile) -> Layout:
        """The paths that it will enforce. It may block."""
        return build_layout(profile)

    @abstractmethod
    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        """Fill in `launch`, or raise SandboxFailed. It may block."""

    def check_launcher(self) -> None:
        if _perl() is None:
            raise self.lacks("start a command without perl", "install perl")
        if sys.platform == "linux" and SYSTEM_CALLS is None:
            raise self.lacks(f"be used on {platform.machine()}", "it needs x86_64 or aarch64")

    def lacks(self, what: str, help: str) -> SandboxFailed:
        return SandboxFailed(f"{self.name} cannot {what}", help)

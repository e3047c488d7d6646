"""The bubblewrap back end."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Iterator, Sequence
from functools import cached_property
from pathlib import Path

from sayso.config.sandbox import SandboxConfig
from sayso.domain.causes import describe_cause
from sayso.domain.paths import is_under
from sayso.sandbox.backend import SHARED_LOOPBACK, Launch
from sayso.sandbox.landlock import ABI_SCOPES, ABI_SOCKETS, socket_ruleset
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.memfd import create_memfd
from sayso.sandbox.mounts import Mount, MountingBackend, blank_file, kept_in_tmp, listed_sockets
from sayso.sandbox.network import Loopback, Loopbacks, Network, join_argv
from sayso.sandbox.profile import Profile
from sayso.sandbox.repositories import read_small_file

_BASE = (
    *("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent"),
    *("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"),
)
# If a signal stopped bwrap, the command would be killed with no time to clean up.
_IGNORE_SIGNALS = ("/bin/sh", "-c", 'trap "" INT TERM; exec "$@"', "sh")
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_APPARMOR_HELP = """\
AppArmor keeps it from making namespaces. To allow that for this one program, run:
  echo 'abi <abi/4.0>, profile sayso-bwrap {program} flags=(unconfined) {{ userns, }}' \\
    | sudo tee /etc/apparmor.d/sayso-bwrap
  sudo apparmor_parser --replace /etc/apparmor.d/sayso-bwrap"""


class Bubblewrap(MountingBackend):
    """Gives a command its own mounts, processes and network."""

    name = "bubblewrap"

    def __init__(self, path: str | None, abi: int, apparmor: str = _APPARMOR_SWITCH) -> None:
        """`abi` is Landlock's version. Landlock blocks host sockets better than mounts can."""
        self._program = shutil.which("bwrap", path=path)
        self._abi = abi
        self._apparmor = apparmor
        self._loopbacks = Loopbacks()

    def check(self, config: SandboxConfig) -> None:
        self.check_launcher()
        if self._failure:
            raise self.cannot(*self._failure)

    @cached_property
    def _failure(self) -> tuple[str, str] | None:
        """What bubblewrap cannot do here and how to mend that, or None if it works."""
        if self._program is None:
            return "be found", "install it, such as with `apt install bubblewrap`"
        try:
            done = self._probe({})
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"be started ({describe_cause(error)})", "install it again"
        if done.returncode == 0:
            return None
        stderr = done.stderr.decode(errors="replace").strip()[-300:]
        help = "it needs version 0.5, and user namespaces, which containers may bar"
        if read_small_file(self._apparmor).strip() == b"1":
            help = _APPARMOR_HELP.format(program=os.path.realpath(self._program))
        return f"run ({stderr})", help

    @cached_property
    def _can_mount_links(self) -> bool:
        """Whether the launcher can put a draft in place of git's config. AppArmor may forbid it."""
        try:
            return self._probe({"/dev/stdin": "/dev/full"}).returncode == 0
        except (OSError, subprocess.TimeoutExpired):
            return False

    def _probe(self, links: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
        """Run an empty command in the way that real ones are run."""
        with contextlib.ExitStack() as stack:
            launch = Launch(stack, Path(os.devnull))
            argv = [str(self._program), *_BASE, "--unshare-net", *_capabilities(bool(links))]
            argv += ["--perms", "0755", "--tmpfs", "/dev/shm", "--"]
            argv += launch.wrap_in_launcher(
                ["/bin/sh", "-c", ":"], listen=True, ruleset=socket_ruleset(self._abi), links=links
            )
            return subprocess.run(
                argv, pass_fds=launch.descriptors, env={}, capture_output=True, timeout=30
            )

    def gaps(self, config: SandboxConfig) -> list[str]:
        gaps = []
        if not self._can_mount_links:
            gaps.append("Git cannot set a branch's upstream, since namespaces cannot nest here.")
        if config.network.mode == "open":
            gaps.append(SHARED_LOOPBACK)
        elif not self.shares_loopback(config):
            gaps.append("A background process has no reachable port, since namespaces cannot nest.")
        if self._abi < ABI_SOCKETS:
            gaps.append(
                "Outside /run and /tmp, a host socket is hidden only if this machine's network "
                "namespace lists it when the command starts."
            )
        if self._abi < ABI_SCOPES and config.network.mode == "open":
            gaps.append("With the network open, the host's abstract sockets can be reached.")
        return gaps

    def keeps_git_settings(self, config: SandboxConfig) -> bool:
        return self._can_mount_links

    def shares_loopback(self, config: SandboxConfig) -> bool:
        # For any account but root, bubblewrap itself nests the namespaces as the launcher needs.
        return config.network.mode != "open" and (os.getuid() != 0 or self._can_mount_links)

    @contextlib.asynccontextmanager
    async def network(self, profile: Profile) -> AsyncIterator[Network]:
        if self.shares_loopback(profile.config):
            async with self._loopbacks.use(profile.conversation_id) as loopback:
                yield loopback
        else:
            yield Network()

    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        layout = launch.layout
        mounts, links = self.plan_mounts(profile, launch)
        joined = launch.network.namespace
        launch.hands_over_network = isinstance(launch.network, Loopback) and joined is None
        launch.is_supervised = True
        nests = bool(links) or launch.hands_over_network
        options = [*_BASE, *_capabilities(nests), "--chdir", folder]
        if joined is not None:
            # In the user namespace that owns the network, the account has another number.
            options += ["--uid", str(os.getuid()), "--gid", str(os.getgid())]
        elif profile.network != "open":
            options.append("--unshare-net")
        options += self._private_run_and_tmp(profile)
        sealed = blank_file(profile, readable=False)
        mounts += (Mount(path, sealed) for path in self._host_sockets(profile, layout))
        options += _mount_options(mounts, layout.shown_links)
        for path, content in layout.copies.items():
            options += ["--perms", "0444", "--ro-bind-data", _pass_in_memory(content, launch), path]

        inner = launch.wrap_in_launcher(
            argv,
            listen=profile.network == "domains",
            ruleset=socket_ruleset(self._abi),
            links=links,
        )
        args_fd = _pass_in_memory(b"".join(os.fsencode(word) + b"\0" for word in options), launch)
        join = [] if joined is None else join_argv(launch.inherit(os.dup(joined)))
        launch.argv = [*_IGNORE_SIGNALS, *join, str(self._program), "--args", args_fd, "--", *inner]

    def _private_run_and_tmp(self, profile: Profile) -> Iterator[str]:
        """Give the command its own /run and /tmp, since the host's hold sockets and secrets."""
        yield from ("--tmpfs", "/run")
        resolver = os.path.realpath("/etc/resolv.conf")
        for path in dict.fromkeys((*profile.needed_paths, resolver)):
            if path.startswith("/run/"):
                yield from ("--ro-bind-try", path, path)

        if self.temp_dir(profile) == "/tmp":
            yield from ("--bind", profile.scratch, "/tmp")
            for path in kept_in_tmp(profile):
                mount_point = profile.scratch + path.removeprefix("/tmp")
                if os.path.islink(mount_point):  # bwrap would follow an earlier command's link.
                    os.unlink(mount_point)
                yield from ("--ro-bind-try", path, path)

    def _host_sockets(self, profile: Profile, layout: Layout) -> list[str]:
        """The sockets that a mount must cover, where Landlock is too old to block them."""
        if self._abi >= ABI_SOCKETS:
            return []
        return [
            path
            for path in listed_sockets()
            if layout.access(path) is not Access.HIDDEN
            and not self.scratch_path_on_host(profile, path)
            and (not is_under(path, "/run", "/dev") or is_under(path, *profile.needed_paths))
        ]


def _capabilities(nests: bool) -> list[str]:
    """Root needs this capability to stay root in the launcher's namespace, which then drops it."""
    return ["--cap-add", "CAP_SETFCAP"] if nests and os.getuid() == 0 else []


def _pass_in_memory(content: bytes, launch: Launch) -> str:
    return str(launch.inherit(create_memfd(content)))


def _mount_options(mounts: list[Mount], links: dict[str, str]) -> Iterator[str]:
    for mount in mounts:
        if mount.source is None:
            yield from ("--perms", f"{mount.mode:04o}", "--tmpfs", mount.target)
        else:
            option = "--bind" if mount.is_writable else "--ro-bind"
            yield from (option + "-try" * mount.is_optional, mount.source, mount.target)
    for link, target in links.items():
        yield from ("--symlink", target, link)
    for mount in mounts:
        if mount.source is None and not mount.is_writable:
            yield from ("--remount-ro", mount.target)

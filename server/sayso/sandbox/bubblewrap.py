"""bubblewrap: a command gets its own mounts, processes and network."""

import contextlib
import os
import re
import shutil
import subprocess
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path

from sayso.config.sandbox import SandboxConfig
from sayso.domain.errors import SandboxFailed
from sayso.sandbox.backend import Backend, Launch
from sayso.sandbox.command_folder import Record
from sayso.sandbox.git_config import ConfigDraft
from sayso.sandbox.git_ignores import empty_repository, ignore_what_is_shut
from sayso.sandbox.landlock import ABI_SCOPES, ABI_SOCKETS, socket_ruleset
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.memfd import create_memfd
from sayso.sandbox.placeholders import is_placeholder, missing_folders, reserved, restore_link
from sayso.sandbox.profile import Profile, env_with_safe_path, is_under
from sayso.sandbox.repositories import read_small_file

MOST_MOUNTS = 1_000

_APART = ("--unshare-user", "--unshare-pid", "--unshare-ipc", "--unshare-uts", "--die-with-parent")
_BASE = ("--cap-drop", "ALL", "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc")
_APPARMOR_SWITCH = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_APPARMOR_MEND = """\
AppArmor keeps it from making namespaces. To allow that for this one program, run:
  echo 'abi <abi/4.0>, profile sayso-bwrap {program} flags=(unconfined) {{ userns, }}' \\
    | sudo tee /etc/apparmor.d/sayso-bwrap
  sudo apparmor_parser --replace /etc/apparmor.d/sayso-bwrap"""


class Bubblewrap(Backend):
    name = "bubblewrap"

    def __init__(self, path: str | None, abi: int, apparmor: str = _APPARMOR_SWITCH) -> None:
        """`abi` is Landlock's, which shuts out host sockets better than mounts can."""
        self._program = shutil.which("bwrap", path=path)
        self._abi = abi
        self._apparmor = apparmor

    def check(self, config: SandboxConfig) -> None:
        self.check_launcher()
        if self._failure:
            raise self.lacks(*self._failure)

    @cached_property
    def _failure(self) -> tuple[str, str] | None:
        if self._program is None:
            return "be found", "install it, such as with `apt install bubblewrap`"
        try:
            done = self._probe({})
        except (OSError, subprocess.TimeoutExpired) as error:
            return f"be started ({error})", "install it again"
        if done.returncode == 0:
            return None
        said = done.stderr.decode(errors="replace").strip()[-300:]
        if read_small_file(self._apparmor).strip() == b"1":
            return f"run ({said})", _APPARMOR_MEND.format(program=os.path.realpath(self._program))
        return (
            f"run ({said})",
            "it needs version 0.5, and user namespaces, which containers may bar",
        )

    @cached_property
    def _mounts_links(self) -> bool:
        """Whether the launcher can put a draft in place of git's config. AppArmor may forbid it."""
        try:
            return self._probe({"/dev/stdin": "/dev/full"}).returncode == 0
        except (OSError, subprocess.TimeoutExpired):
            return False

    def _probe(self, links: dict[str, str]) -> subprocess.CompletedProcess[bytes]:
        """Run an empty command in the way that real ones are run."""
        with contextlib.ExitStack() as stack:
            launch = Launch(stack, Path(os.devnull))
            argv = [str(self._program), *_APART, "--unshare-net", *_BASE, *_rights_for(links)]
            argv += ["--perms", "0755", "--tmpfs", "/dev/shm", "--"]
            argv += launch.through_launcher(
                ["/bin/sh", "-c", ":"], listen=True, ruleset=socket_ruleset(self._abi), links=links
            )
            return subprocess.run(
                argv, pass_fds=launch.descriptors, env={}, capture_output=True, timeout=30
            )

    def gaps(self, config: SandboxConfig) -> list[str]:
        gaps = []
        if not self._mounts_links:
            gaps.append("Git cannot set a branch's upstream, since namespaces cannot nest here.")
        if self._abi < ABI_SOCKETS:
            gaps.append(
                "Outside /run and /tmp, a host socket is hidden only if this machine's network "
                "namespace lists it when the command starts."
            )
        if self._abi < ABI_SCOPES and config.network.mode == "open":
            gaps.append("With the network open, the host's abstract sockets can be reached.")
        return gaps

    def keeps_git_settings(self) -> bool:
        return self._mounts_links

    def temp_dir(self, profile: Profile) -> str:
        return profile.scratch if is_under("/tmp", profile.root, *profile.writable) else "/tmp"

    def scratch_path_on_host(self, profile: Profile, path: str) -> str | None:
        if self.temp_dir(profile) != "/tmp":
            return super().scratch_path_on_host(profile, path)
        is_private = is_under(path, "/tmp") and not is_under(path, *_kept_in_tmp(profile))
        return profile.scratch + path.removeprefix("/tmp") if is_private else None

    def build_layout(self, profile: Profile) -> Layout:
        layout = super().build_layout(profile)
        for folder in layout.hidden_by_default:
            # The private /tmp already covers it, and a mount would leave its name there.
            if self.scratch_path_on_host(profile, folder):
                layout.paths.pop(folder, None)
        return layout

    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        layout = launch.layout
        if len(layout.paths) > MOST_MOUNTS:
            problem = f"The sandbox would have to guard over {MOST_MOUNTS:,} separate paths."
            raise SandboxFailed(problem, "deny their folders, in place of each file")
        drafts = self._config_drafts(launch)
        _guard_missing_paths_and_links(launch, drafts)
        for draft in drafts:
            draft.create()
            launch.stack.callback(_apply, draft, profile, launch)
        links = {f"{draft.mount_point}/link": draft.config for draft in drafts}
        ignored = ignore_what_is_shut(layout)

        options = [*_APART, *["--unshare-net"] * (profile.network != "open"), *_BASE]
        options += [*_rights_for(links), *self._replacements(profile)]
        options += _mounts(layout, _blanks(profile), self._host_sockets(profile, layout))
        for draft in drafts:
            options += ["--bind", str(draft.folder), draft.mount_point]
            # The link cannot be mounted over a copy, so an empty file covers the tokens.
            if layout.copies.pop(draft.config, None):
                options += ["--ro-bind", _blanks(profile)[0], draft.config]
        for path, content in layout.copies.items():
            options += ["--perms", "0444", "--ro-bind-data", _in_memory(content, launch), path]
        if ignored:
            stand_in = empty_repository(launch.folder / "placeholder")
            options += [word for path in ignored for word in ("--ro-bind", stand_in, path)]
        options += ["--chdir", folder]

        inner = launch.through_launcher(
            argv,
            listen=profile.network == "domains",
            ruleset=socket_ruleset(self._abi),
            links=links,
        )
        words = _in_memory(b"".join(os.fsencode(word) + b"\0" for word in options), launch)
        # If bwrap heeded a signal to stop, the command would be killed with no time to clean up.
        deaf = ["/bin/sh", "-c", 'trap "" INT TERM; exec "$@"', "sh"]
        launch.argv = [*deaf, str(self._program), "--args", words, "--", *inner]

    def _config_drafts(self, launch: Launch) -> list[ConfigDraft]:
        layout, drafts = launch.layout, []
        for index, config in enumerate(sorted(layout.editable_configs)):
            content = layout.copies.get(config) or read_small_file(config)
            draft = ConfigDraft(config, launch.folder / f"config-{index}", content)
            is_free = not os.path.lexists(draft.mount_point) or is_placeholder(draft.mount_point)
            if content and is_free and self._mounts_links:
                drafts.append(draft)
        return drafts

    def _replacements(self, profile: Profile) -> Iterator[str]:
        """Sockets and secrets gather in /run and /tmp, so a command gets its own of each."""
        yield from ("--tmpfs", "/run")
        resolver = os.path.realpath("/etc/resolv.conf")
        for path in dict.fromkeys((*profile.needed, resolver)):
            if path.startswith("/run/"):
                yield from ("--ro-bind-try", path, path)

        if self.temp_dir(profile) == "/tmp":
            yield from ("--bind", profile.scratch, "/tmp")
            for path in _kept_in_tmp(profile):
                # bwrap would follow a link that an earlier command left in the way.
                if os.path.islink(place := profile.scratch + path.removeprefix("/tmp")):
                    os.unlink(place)
                yield from ("--ro-bind-try", path, path)

    def _host_sockets(self, profile: Profile, layout: Layout) -> list[str]:
        if self._abi >= ABI_SOCKETS:
            return []
        table = os.fsdecode(Path("/proc/net/unix").read_bytes())
        listed = map(os.path.realpath, set(re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.M)))
        return [
            path
            for path in listed
            if Path(path).is_socket()
            and layout.access(path) is not Access.HIDDEN
            and not self.scratch_path_on_host(profile, path)
            and (not is_under(path, "/run", "/dev") or is_under(path, *profile.needed))
        ]


def _kept_in_tmp(profile: Profile) -> list[str]:
    """The host's own entries that commands still see, because something they need is in them."""
    return sorted({"/".join(p.split("/")[:3]) for p in profile.needed if p.startswith("/tmp/")})


def _rights_for(links: dict[str, str]) -> list[str]:
    """Root needs this capability to stay root in the launcher's namespace, which then drops it."""
    return ["--cap-add", "CAP_SETFCAP"] if links and os.getuid() == 0 else []


def _guard_missing_paths_and_links(launch: Launch, drafts: list[ConfigDraft]) -> None:
    """Put placeholders in the project until the command ends, and then put back changed links."""
    layout = launch.layout
    wanted = layout.reserved | dict.fromkeys(draft.mount_point for draft in drafts)
    folders = {path: missing_folders(path) for path in wanted}
    Record(placeholders=folders, links=layout.links).save(launch.folder)

    for path, content in wanted.items():
        if launch.stack.enter_context(reserved(path, content)):
            continue
        layout.paths.pop(path, None)
        drafts[:] = [draft for draft in drafts if draft.mount_point != path]
    for link, target in layout.links.items():
        launch.stack.callback(_restore, link, target, launch)


def _restore(link: str, target: str, launch: Launch) -> None:
    launch.fail(restore_link(link, target))


def _apply(draft: ConfigDraft, profile: Profile, launch: Launch) -> None:
    launch.fail(draft.apply(env_with_safe_path(profile.environment, profile.root)))


def _in_memory(content: bytes, launch: Launch) -> str:
    return str(launch.inherit(create_memfd(content)))


def _blanks(profile: Profile) -> tuple[str, str]:
    """An empty file, and one that cannot be read."""
    folder = profile.environment.sandbox_dir
    for name, mode in (("empty", 0o444), ("sealed", 0)):
        with contextlib.suppress(FileExistsError):
            os.close(os.open(folder / name, os.O_CREAT | os.O_EXCL, mode))
    return str(folder / "empty"), str(folder / "sealed")


def _mounts(layout: Layout, blanks: tuple[str, str], sockets: list[str]) -> Iterator[str]:
    holes, hidden_folders = layout.holes(), []
    for path, access in layout.paths.items():
        if access is Access.WRITE:
            yield from _writable(
                path, [h for h in holes if layout.holder(os.path.dirname(h)) == path]
            )
        elif access is Access.READ:
            yield from ("--ro-bind", path, path) if path != "/" else ()
        elif is_under(path, "/proc", "/dev"):
            continue
        # In the project it must look unreadable: git would commit an empty file or folder as such.
        elif os.path.isdir(path):
            leads_on = any(other.startswith(f"{path}/") for other in layout.paths)
            mode = "0000" if path in holes and not leads_on else "0555"
            yield from ("--perms", mode, "--tmpfs", path)
            hidden_folders.append(path)
        else:
            yield from ("--ro-bind", blanks[path in holes], path)
    for path in sockets:
        yield from ("--ro-bind", blanks[1], path)
    for link, target in layout.shown_links.items():
        yield from ("--symlink", target, link)
    for path in hidden_folders:
        yield from ("--remount-ro", path)


def _writable(folder: str, holes: list[str]) -> Iterator[str]:
    """A hole could be moved aside with its parent, but Linux will not rename a mount point.

    Binding the folder once more covers those mounts, so files still move between them.
    """
    yield from ("--bind", folder, folder)
    parents = {
        hole[:end]
        for hole in holes
        for end in range(len(folder) + 1, len(hole))
        if hole[end] == "/"
    }
    if parents:
        for path in (*sorted(parents), folder):
            yield from ("--bind", path, path)

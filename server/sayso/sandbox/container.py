"""The container back end, which runs each command in a new container of Podman's or Docker's.

The engine may be a daemon, or be in a virtual machine, so nothing here relies on sharing processes
or sockets with a container. relay.pl carries a command's input, output and connections over the
engine's own input and output, and the container ends when those close.
"""

import contextlib
import csv
import fcntl
import hashlib
import io
import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from sayso.config.environment import Environment
from sayso.config.sandbox import SandboxConfig
from sayso.domain.causes import describe_cause
from sayso.domain.errors import SandboxFailed
from sayso.domain.paths import is_under
from sayso.sandbox.backend import LAUNCHER, PROXY_PORT, SHARED_LOOPBACK, Launch, launcher_options
from sayso.sandbox.guards import lost_guard_note, mount_points
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.memfd import create_memfd
from sayso.sandbox.mounts import Mount, MountingBackend, blank_file, kept_in_tmp, listed_sockets
from sayso.sandbox.network import RelayedNetwork
from sayso.sandbox.perl import find_perl, script_argv
from sayso.sandbox.profile import CERTIFICATE_VARIABLES, Profile, env_with_safe_path

_RELAY = Path(__file__).with_name("relay.pl")
_OWN_FILES = "/.sayso"
_ENGINE_SECONDS = 120
_RETRY_SECONDS = 15
# The image supplies these, so the host's are never mounted whole.
_SYSTEM = (
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/bin", "/sbin"),
    *("/lib", "/lib64", "/etc", "/proc", "/sys", "/dev", "/var/run", f"/run/user/{os.getuid()}"),
)
# Whoever reaches an engine's socket, settings or store can start a container with any mount.
_ENGINE_SETTINGS = (".docker", ".config/containers")
_ENGINE_PATHS = (
    *("/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd", "/var/lib/containers"),
    *(f"/run/user/{os.getuid()}/{name}" for name in ("docker.sock", "podman", "containers")),
    *(".colima", ".lima", ".orbstack", ".rd", "Library/Containers/com.docker.docker"),
    ".local/share/containers",
)
_ENGINE_PATH_VARIABLES = (
    *("DOCKER_HOST", "CONTAINER_HOST", "DOCKER_CONFIG"),
    *("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF"),
)
# An engine can be set to pass its variables into containers, so it gets only those that it needs.
_ENGINE_VARIABLES = (
    *("PATH", "HOME", "USER", "TMPDIR", "XDG_", "DBUS_", "SSH_AUTH_SOCK"),
    *("DOCKER_", "CONTAINER", "PODMAN_", "STORAGE_"),
)
_HOST_PATH_VARIABLES = (
    *("SHELL", "PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOROOT", "RUSTUP_HOME"),
    *CERTIFICATE_VARIABLES,
)
# It prints the limits that the kernel really applies, from version 2 or 1 of control groups.
_PROBE = """\
perl -MFcntl -MPOSIX -MSocket -e 1 || exit
show() { read -r value _ < "/sys/fs/cgroup/$2" || read -r value < "/sys/fs/cgroup/$3" || value=; echo "$1=$value"; }
{
  show memory memory.max memory/memory.limit_in_bytes
  show pids pids.max pids/pids.max
  show cpus cpu.max cpu/cpu.cfs_quota_us
  perl -e "$0" "$@" bash -c 'echo links=1' 3<>/dev/null
} 2>/dev/null
exit 0"""  # noqa: E501
_CPU_PERIOD = 100_000


@dataclass(frozen=True)
class _Engine:
    """An engine that answers, and what it can do."""

    program: str
    env: Mapping[str, str]
    is_podman: bool = False
    is_rootless: bool = False
    cpus: int = 1
    mounts_links: bool = False
    """Whether its containers may nest namespaces, as drafts of git's config need."""

    def call(self, *words: str) -> str:
        """Run one of the engine's commands and return its output, or raise SandboxFailed."""
        try:
            done = subprocess.run(
                [self.program, *words],
                env=self.env,
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=_ENGINE_SECONDS,
            )
        except subprocess.TimeoutExpired:
            raise SandboxFailed(f"no answer in {_ENGINE_SECONDS} s") from None
        except OSError as error:
            raise SandboxFailed(describe_cause(error)) from None
        if done.returncode:
            raise SandboxFailed(done.stderr.decode(errors="replace").strip()[-300:])
        return done.stdout.decode(errors="replace")

    def described(self) -> "_Engine":
        """Ask what it is, since a program called `docker` may be Podman."""
        info = json.loads(self.call("info", "--format", "{{json .}}"))
        if host := info.get("host"):
            is_rootless = host["security"]["rootless"]
            return replace(self, is_podman=True, is_rootless=is_rootless, cpus=host["cpus"])
        if errors := info.get("ServerErrors"):
            raise SandboxFailed(errors[0])
        is_rootless = "name=rootless" in (info["SecurityOptions"] or ())
        return replace(self, is_rootless=is_rootless, cpus=info["NCPU"])

    def run_options(self, config: SandboxConfig, *, nests: bool) -> list[str]:
        """The start of a `run` command. With `nests`, the launcher can make its namespace."""
        # For Docker without root, the container's root is the account that owns the project.
        is_mapped = self.is_rootless and not self.is_podman
        user, group = (0, 0) if is_mapped else (os.getuid(), os.getgid())
        options = [
            *("run", "--rm", "--pull=never", "--read-only", "--init=false", "--no-healthcheck"),
            *("--log-driver=none", "--stop-timeout=0", "--workdir=/", "--shm-size=1g"),
            *("--cap-drop=ALL", "--security-opt=no-new-privileges", "--security-opt=label=disable"),
            *(f"--user={user}:{group}", "--env=PERL_BADLANG=0", "--label=sayso.sandbox"),
            f"--network={'host' if config.network.mode == 'open' else 'none'}",
            f"--pids-limit={config.pids or (0 if self.is_podman else -1)}",
        ]
        if nests and user == 0:
            options.append("--cap-add=SETFCAP")  # The launcher drops it.
        if self.is_podman:
            options += ["--read-only-tmpfs=false", "--http-proxy=false", "--detach-keys="]
            options += ["--userns=keep-id"] if self.is_rootless else []
        if config.memory:
            options += [f"--memory={config.memory}", f"--memory-swap={config.memory}"]
        if config.cpus:
            options.append(f"--cpus={min(config.cpus, self.cpus)}")  # Docker refuses more.
        return options


class Container(MountingBackend):
    """Gives a command an image's system, and limits its memory, processor time and processes."""

    name = "container"

    def __init__(self, environment: Environment) -> None:
        variables = env_with_safe_path(environment).items()
        self._env = {k: v for k, v in variables if k.startswith(_ENGINE_VARIABLES)}
        self._engines: dict[object, _Engine] = {}
        self._failures: dict[object, tuple[float, SandboxFailed]] = {}

    def _programs(self, config: SandboxConfig) -> list[str]:
        names = ("podman", "docker") if config.engine == "auto" else (config.engine,)
        return [found for name in names if (found := shutil.which(name, path=self._env["PATH"]))]

    def offer(self, config: SandboxConfig) -> str | None:
        """Say how to turn this back end on, if an engine is installed. The engine is not asked."""
        if not (programs := self._programs(config)):
            return None
        pull = f"{os.path.basename(programs[0])} pull {config.image}"
        return f"run `{pull}`, and set `sandbox: {{backend: container}}` in sayso.yaml"

    def check(self, config: SandboxConfig) -> None:
        self._engine(config)

    def _engine(self, config: SandboxConfig) -> _Engine:
        """The engine for these settings. A failure is kept briefly, since the user may mend it."""
        key = (config.engine, config.image, config.memory, config.cpus, config.pids)
        if key not in self._engines:
            until, failure = self._failures.get(key, (0, None))
            if failure and time.monotonic() < until:
                raise SandboxFailed(failure.problem, failure.help)
            try:
                self._engines[key] = self._probe(self._find_engine(config), config)
            except SandboxFailed as error:
                self._failures[key] = (time.monotonic() + _RETRY_SECONDS, error)
                raise
        return self._engines[key]

    def _find_engine(self, config: SandboxConfig) -> _Engine:
        if find_perl() is None:
            raise self.cannot("start a command without perl", "install perl")
        problems = []
        for program in self._programs(config):
            try:
                return _Engine(program, self._env).described()
            except SandboxFailed as error:
                problems.append(f"{program} ({error.problem})")
            except (ValueError, KeyError):
                problems.append(f"{program} (its `info` is not Podman's or Docker's)")
        if problems:
            raise self.cannot(f"reach {' or '.join(problems)}", "start the engine")
        wanted = "Podman or Docker" if config.engine == "auto" else config.engine.title()
        raise self.cannot(f"find {wanted}", "install it, such as with `apt install podman`")

    def _probe(self, engine: _Engine, config: SandboxConfig) -> _Engine:
        """Start a container, and see that its limits hold. An engine may drop one silently."""
        name = os.path.basename(engine.program)
        try:
            engine.call("image", "inspect", "--format", "{{.Id}}", config.image)
        except SandboxFailed:
            help = f"run `{name} pull {config.image}`"
            raise self.cannot(f"find the image {config.image}", help) from None

        launcher = [LAUNCHER.read_text(), *launcher_options(3, {"/dev/stdin": "/dev/full"})]
        command = ["--entrypoint=bash", config.image, "-c", _PROBE, *launcher]
        try:
            printed = engine.call(*engine.run_options(config, nests=True), *command)
        except SandboxFailed as error:
            help = f"the image needs bash and perl, and {name} must be able to set the limits"
            raise self.cannot(f"run {config.image} ({error.problem})", help) from None

        found = dict(line.partition("=")[::2] for line in printed.splitlines())
        quota = config.cpus and round(config.cpus * _CPU_PERIOD)
        for key, most in {"memory": config.memory, "pids": config.pids, "cpus": quota}.items():
            if most and not (found.get(key, "").isdigit() and int(found[key]) <= most):
                help = f"give {name} that controller of cgroups, or set `{key}: unlimited`"
                raise self.cannot(f"enforce the limit on {key} here", help)
        return replace(engine, mounts_links="links" in found)

    def gaps(self, config: SandboxConfig) -> list[str]:
        gaps = [
            "A command is ended if a program outside replaces a path that is guarded from it.",
            "A file can be copied, but not renamed, out of a folder that holds a guarded path.",
            "A host socket in a mounted folder is hidden only if it is there before the command.",
        ]
        if not self.keeps_git_settings(config):
            gaps.append("Git cannot set a branch's upstream, since namespaces cannot nest here.")
        if config.network.mode == "open":
            gaps.append(SHARED_LOOPBACK)
            gaps.append("With the network open, the host's abstract sockets can be reached.")
        return gaps

    def limits(self, config: SandboxConfig) -> str:
        limits = _describe_limits(config).values()
        return f"{config.image}, with {', '.join(limits) or 'no limits'}"

    def keeps_git_settings(self, config: SandboxConfig) -> bool:
        return self._engine(config).mounts_links

    def shares_loopback(self, config: SandboxConfig) -> bool:
        return config.network.mode != "open"

    def build_layout(self, profile: Profile) -> Layout:
        """The engine reads its settings for each command, so none may create or replace them."""
        filesystem = profile.config.filesystem
        denied = [*filesystem.deny_write, *_engine_paths(profile)]
        filesystem = filesystem.model_copy(update={"deny_write": denied})
        config = profile.config.model_copy(update={"filesystem": filesystem})
        return super().build_layout(replace(profile, config=config))

    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        config, layout = profile.config, launch.layout
        engine = self._engine(config)
        planned, links = self.plan_mounts(profile, launch)
        mounts = _MountTable(profile, layout, launch.folder / "mounts")
        mounts.fill(planned, has_private_tmp=self.temp_dir(profile) == "/tmp")

        if links:
            argv = [
                "perl",
                "-f",
                f"{_OWN_FILES}/{LAUNCHER.name}",
                *launcher_options(3, links),
                *argv,
            ]
        watched_links = layout.links if profile.is_background else {}
        inside = _spec(
            argv=argv,
            cwd=[folder],
            guard=mounts.guards(),
            link=chain.from_iterable(watched_links.items()),
            host_path=_HOST_PATH_VARIABLES,
            has_launcher=[int(bool(links))],
        )
        own_files = launch.folder / "inside"
        own_files.mkdir()
        (own_files / "spec").write_bytes(inside)
        for script in (_RELAY, LAUNCHER):
            shutil.copyfile(script, own_files / script.name)

        name = f"sayso-{secrets.token_hex(8)}"
        run = [
            *(engine.program, *engine.run_options(config, nests=bool(links))),
            *(f"--name={name}", "--interactive", "--sig-proxy=false", *mounts.options()),
            _mount_option(Mount(_OWN_FILES, str(own_files))),
            *("--entrypoint=perl", config.image, "-f", f"{_OWN_FILES}/{_RELAY.name}"),
            *("inside", f"{_OWN_FILES}/spec"),
        ]
        _start_through_relay(run, engine, profile, launch)
        # It is the last step added, so the container has ended before any guard is taken away.
        launch.stack.callback(_finish, engine, name, config, launch)


def _engine_paths(profile: Profile) -> list[str]:
    """The engines' sockets and folders that exist, and their settings whether or not they do."""
    usual = (path if path[0] == "/" else profile.in_home(path) for path in _ENGINE_PATHS)
    values = filter(None, map(profile.environment.get, _ENGINE_PATH_VARIABLES))
    named = (value.removeprefix("unix://") for value in values)
    return [
        *filter(os.path.exists, usual),
        *map(profile.in_home, _ENGINE_SETTINGS),
        *(path for path in named if path.startswith("/")),
    ]


def _start_through_relay(run: list[str], engine: _Engine, profile: Profile, launch: Launch) -> None:
    """Make the host's end of the relay the launch's command."""
    ports = f"ports-{hashlib.sha256(profile.conversation_id.encode()).hexdigest()[:16]}"
    (launch.folder / ports).mkdir()
    launch.network = network = RelayedNetwork(launch.folder / ports)
    if profile.network == "domains":
        launch.listener = launch.stack.enter_context(network.listen_for_proxy())

    outputs = [fd for fd in launch.inherited if fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_WRONLY]
    spec = _spec(
        engine=run,
        engine_env=map("=".join, engine.env.items()),
        channel=[launch.open_channel()],
        folder=[launch.folder],
        name=[launch.folder.name],
        ports=[ports],
        proxy=[PROXY_PORT] if launch.listener else [],
        shares=[int(profile.network != "open")],
        input=(fd for fd in launch.inherited if fd not in outputs),
        output=outputs,
    )
    launch.is_supervised = True
    launch.env["PERL_BADLANG"] = "0"
    launch.argv = [*script_argv(_RELAY.name), "outside", str(launch.inherit(create_memfd(spec)))]


def _spec(**lists: Iterable[object]) -> bytes:
    """Encode lists for relay.pl, as a name before each value."""
    pairs = ((name, str(value)) for name, values in lists.items() for value in values)
    return os.fsencode("\0".join(chain.from_iterable(pairs)))


def _describe_limits(config: SandboxConfig) -> dict[str, str]:
    described = {
        "memory": config.memory and f"{config.memory / 2**20:,.0f} MiB of memory",
        "cpus": config.cpus and f"{config.cpus:g} CPU{'s' * (config.cpus != 1)}",
        "pids": config.pids and f"{config.pids:,} processes and threads",
    }
    return {key: text for key, text in described.items() if text}


def _finish(engine: _Engine, name: str, config: SandboxConfig, launch: Launch) -> None:
    """Make sure that the command has ended, and add what the relay reported to its result."""
    try:
        events = os.fsdecode((launch.folder / "report").read_bytes()).split("\0")
    except FileNotFoundError:  # The relay never ran, and so neither did the engine.
        return
    if "ended" not in events:
        with contextlib.suppress(SandboxFailed):  # The engine may be removing it already.
            engine.call("rm", "--force", name)

    effects = {
        "memory": "so a process was killed",
        "cpus": "which slowed it down",
        "pids": "and could not start more",
    }
    for key, limit in _describe_limits(config).items():
        if key in events:
            note = f"The command reached its limit of {limit}, {effects[key]}."
            launch.notes.append(f"{note} The limit is sandbox.{key} in sayso.yaml.")
    launch.has_failed |= "memory" in events
    if "killed" in events and "memory" not in events:
        launch.fail(
            "The container was killed, from outside or for lack of memory (sandbox.memory)."
        )
    for event in events:
        if event.startswith("lost "):
            launch.fail(lost_guard_note(event.removeprefix("lost ")))


def _mount_option(mount: Mount) -> str:
    """Both engines read it as a row of CSV, so a comma or a quote in a path stays in that path."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    row = io.StringIO()
    csv.writer(row).writerow(fields if mount.is_writable else [*fields, "readonly"])
    return "--mount=" + row.getvalue().removesuffix("\r\n")


class _MountTable:
    """One container's mounts. An engine takes one for each path, and sorts them by depth."""

    def __init__(self, profile: Profile, layout: Layout, folder: Path) -> None:
        """`folder` will hold the empty folders and copies that cover the host's paths."""
        self._profile = profile
        self._layout = layout
        self._folder = folder
        self._mounts: dict[str, Mount] = {}

    def fill(self, planned: list[Mount], *, has_private_tmp: bool) -> None:
        profile, layout = self._profile, self._layout
        self._folder.mkdir()
        kept = kept_in_tmp(profile) if has_private_tmp else []
        for path in sorted({*filter(os.path.exists, kept), *self._readable_paths()}):
            if not self._shows_host(path):
                self._mounts[path] = Mount(path, path)
        if has_private_tmp:
            self._mounts["/tmp"] = Mount("/tmp", profile.scratch, is_writable=True)

        for mount in planned:
            if mount.is_writable and _is_system(mount.target):
                problem = f"A container cannot write {mount.target}, since the image supplies it."
                raise SandboxFailed(problem, "allow a folder inside it instead")
            is_missing = mount.is_optional and not os.path.exists(str(mount.source))
            is_cover = layout.paths.get(mount.target) is Access.HIDDEN
            is_needed = mount.target == profile.home or self._shows_host(mount.target)
            if not (is_missing or _is_system(mount.target)) and (is_needed or not is_cover):
                self._mounts[mount.target] = mount
        for path, content in layout.copies.items():
            outer = self._nearest(path)
            if outer and outer.source != profile.scratch:
                copy = self._folder / f"copy-{len(os.listdir(self._folder))}"
                copy.write_bytes(content)
                self._mounts[path] = Mount(path, str(copy))
        self._cover_engines_and_sockets()
        self._protect_inner_mounts()

    def _readable_paths(self) -> Iterator[str]:
        """Yield what commands must read, of all that the layout leaves readable with the system."""
        profile, layout = self._profile, self._layout
        paths = [profile.root, *profile.rules.places.additional, *profile.writable]
        paths += profile.resolve_grants(profile.config.filesystem.allow_read)
        if layout.repository:
            paths += [layout.repository.top, *layout.repository.writable()]
            paths += (f"{top}/.git" for top in layout.repository.worktrees().values())
        settings = (*layout.git_configs, *profile.package_paths, *profile.certificates)
        paths += (path for path in settings if not is_under(path, "/etc", "/usr"))
        for path in paths:
            is_real = os.path.exists(path) and os.path.realpath(path) == path
            if is_real and layout.nearest_listed(path) == "/" and not _is_system(path):
                yield path

    def _nearest(self, path: str) -> Mount | None:
        """The mount that a path is at or in."""
        places = map(str, (path, *Path(path).parents))
        return next((self._mounts[place] for place in places if place in self._mounts), None)

    def _shows_host(self, path: str) -> bool:
        """Whether a command would find the host's own file at this path."""
        mount = self._nearest(path)
        return mount is not None and mount.source == mount.target

    def _cover_engines_and_sockets(self) -> None:
        profile = self._profile
        paths = [os.path.realpath(path) for path in _engine_paths(profile)]
        for target in list(self._mounts):  # A setting may have opened a part of one.
            if is_under(target, *paths) and not is_under(target, profile.root):
                del self._mounts[target]
        if sys.platform == "linux":
            paths += listed_sockets()
        for path in sorted(paths):
            if os.path.exists(path) and self._shows_host(path):
                source = None if os.path.isdir(path) else blank_file(profile, readable=False)
                self._mounts[path] = Mount(path, source, mode=0o555)

    def _protect_inner_mounts(self) -> None:
        """An engine leaves a disk writable that is mounted inside a read-only folder."""
        if sys.platform == "linux":
            for path in sorted(mount_points(Path("/proc/self/mountinfo").read_bytes())):
                outer = self._nearest(path)
                if (
                    outer
                    and self._shows_host(path)
                    and not outer.is_writable
                    and os.path.exists(path)
                ):
                    self._mounts[path] = Mount(path, path)

    def guards(self) -> list[str]:
        """The mounts without which a command could read or write too much."""
        holes = set(self._layout.holes())
        return [
            path
            for path, mount in self._mounts.items()
            if path in holes or not (mount.is_writable or mount.source == path)
        ]

    def options(self) -> list[str]:
        """Make the empty folders, with the mount points and links in them, and list the mounts."""
        empty = {
            path: self._folder / f"empty-{index}"
            for index, (path, mount) in enumerate(self._mounts.items())
            if mount.source is None
        }
        for folder in empty.values():
            folder.mkdir()

        def place(path: str) -> Path | None:
            """Where a path is on the host, if it is in a folder that is Sayso's to fill."""
            outer = self._nearest(os.path.dirname(path))
            if outer and outer.target in empty:
                made = empty[outer.target] / os.path.relpath(path, outer.target)
                made.parent.mkdir(parents=True, exist_ok=True)
                return made
            if (
                outer
                and outer.source == self._profile.scratch
                and Path(path).parent == Path("/tmp")
            ):
                made = Path(self._profile.scratch, os.path.basename(path))
                if made.is_symlink():  # An earlier command left it.
                    made.unlink()
                return made
            return None

        # A mount point that the engine made would belong to root, and could not be removed.
        for path, mount in self._mounts.items():
            if (point := place(path)) and not os.path.lexists(point):
                if mount.source is None or os.path.isdir(mount.source):
                    point.mkdir(exist_ok=True)
                else:
                    os.close(os.open(point, os.O_CREAT | os.O_NOFOLLOW, 0o600))
        for link, target in self._layout.shown_links.items():
            if (point := place(link)) and not os.path.lexists(point):
                point.symlink_to(target)
        for path, folder in empty.items():
            folder.chmod(self._mounts[path].mode)
        return [
            _mount_option(replace(mount, source=mount.source or str(empty[path])))
            for path, mount in self._mounts.items()
        ]


def _is_system(path: str) -> bool:
    return any(is_under(folder, path) for folder in _SYSTEM)

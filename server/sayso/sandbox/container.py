"""The container back end, which runs each command in a new container of Podman's or Docker's.

The engine may be a daemon, or be in a virtual machine, so nothing here relies on sharing processes
or sockets with a container. relay.pl carries a command's input, output and connections over the
engine's own input and output, and the container ends when those close.
"""

import contextlib
import fcntl
import hashlib
import os
import secrets
import shutil
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path

from sayso.config.environment import Environment
from sayso.config.sandbox import SandboxConfig
from sayso.domain.errors import SandboxFailed
from sayso.sandbox.backend import LAUNCHER, PROXY_PORT, SHARED_LOOPBACK, Launch, launcher_options
from sayso.sandbox.container_engine import Engine
from sayso.sandbox.container_mounts import MountTable, engine_paths, mount_option
from sayso.sandbox.guards import lost_guard_note
from sayso.sandbox.layout import Layout
from sayso.sandbox.memfd import create_memfd
from sayso.sandbox.mounts import Mount, MountingBackend
from sayso.sandbox.network import RelayedNetwork
from sayso.sandbox.perl import find_perl, script_argv
from sayso.sandbox.profile import CERTIFICATE_VARIABLES, Profile, env_with_safe_path

_RELAY = Path(__file__).with_name("relay.pl")
_OWN_FILES = "/.sayso"
_RETRY_SECONDS = 15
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


class Container(MountingBackend):
    """Gives a command an image's system, and limits its memory, processor time and processes."""

    name = "container"

    def __init__(self, environment: Environment) -> None:
        variables = env_with_safe_path(environment).items()
        self._env = {k: v for k, v in variables if k.startswith(_ENGINE_VARIABLES)}
        self._engines: dict[object, Engine] = {}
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

    def _engine(self, config: SandboxConfig) -> Engine:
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

    def _find_engine(self, config: SandboxConfig) -> Engine:
        if find_perl() is None:
            raise self.cannot("start a command without perl", "install perl")
        problems = []
        for program in self._programs(config):
            try:
                return Engine(program, self._env).described()
            except SandboxFailed as error:
                problems.append(f"{program} ({error.problem})")
            except (ValueError, KeyError):
                problems.append(f"{program} (its `info` is not Podman's or Docker's)")
        if problems:
            raise self.cannot(f"reach {' or '.join(problems)}", "start the engine")
        wanted = "Podman or Docker" if config.engine == "auto" else config.engine.title()
        raise self.cannot(f"find {wanted}", "install it, such as with `apt install podman`")

    def _probe(self, engine: Engine, config: SandboxConfig) -> Engine:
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
        denied = [*filesystem.deny_write, *engine_paths(profile)]
        filesystem = filesystem.model_copy(update={"deny_write": denied})
        config = profile.config.model_copy(update={"filesystem": filesystem})
        return super().build_layout(replace(profile, config=config))

    def prepare(self, profile: Profile, argv: Sequence[str], folder: str, launch: Launch) -> None:
        config, layout = profile.config, launch.layout
        engine = self._engine(config)
        planned, links = self.plan_mounts(profile, launch)
        mounts = MountTable(profile, layout, launch.folder / "mounts")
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
            mount_option(Mount(_OWN_FILES, str(own_files))),
            *("--entrypoint=perl", config.image, "-f", f"{_OWN_FILES}/{_RELAY.name}"),
            *("inside", f"{_OWN_FILES}/spec"),
        ]
        _start_through_relay(run, engine, profile, launch)
        # It is the last step added, so the container has ended before any guard is taken away.
        launch.stack.callback(_finish, engine, name, config, launch)


def _start_through_relay(run: list[str], engine: Engine, profile: Profile, launch: Launch) -> None:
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


def _finish(engine: Engine, name: str, config: SandboxConfig, launch: Launch) -> None:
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

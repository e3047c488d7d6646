"""sayso sandbox"""

import asyncio
import os
import signal
from collections.abc import Sequence
from pathlib import Path

import click

from sayso.cli.common import say
from sayso.cli.local_runtime import project_at
from sayso.cli.sandbox_check import attempts
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.errors import ConfigError, SandboxFailed
from sayso.domain.settings import Settings
from sayso.runtime import Runtime
from sayso.sandbox.layout import Access
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.tools.process.env import command_environment
from sayso.tools.process.run import signal_session

_ATTENDED = ("TERM", "EDITOR", "VISUAL", "GIT_EDITOR")


async def use_sandbox(
    runtime: Runtime, path: Path | None, command: Sequence[str], verify: bool
) -> int:
    project = await project_at(runtime, path)
    permissions = await runtime.permission_loader.for_project(
        project, Settings(), who=COMMAND_LINE_ADMIN
    )
    if not (command or verify):
        _report_backends(runtime)
    if isinstance(sandbox := permissions.sandbox, NoSandbox):
        error = ConfigError if sandbox.is_required else SandboxFailed
        state = "Commands cannot run" if sandbox.is_required else "Commands are not sandboxed"
        raise error(f"{state}: {sandbox.why}.", sandbox.help)

    env = command_environment(runtime.environment.variables, permissions.config.shell.pass_env)
    if verify:
        return await _verify(sandbox, env)
    permissions.workspace.resolve(".")  # refuses Sayso's own folders
    if command:
        return await _run(sandbox, command, env)
    _report_boundary(sandbox)
    return 0


def _report_backends(runtime: Runtime) -> None:
    config = runtime.config.current.sandbox
    say("Back ends, under these settings")
    for name, backend in runtime.permission_loader.backends.all.items():
        try:
            backend.check(config.model_copy(update={"backend": name}))
        except SandboxFailed as failure:
            say(f"  {name:<11} unusable  {failure.problem}")
            continue
        gaps = backend.gaps(config)
        say(f"  {name:<11} " + ("partial   " + f"\n{'':<24}".join(gaps) if gaps else "full"))


def _report_boundary(sandbox: Sandbox) -> None:
    backend, profile = sandbox.backend, sandbox.profile
    layout = backend.build_layout(profile)
    say(f"\nCommands in {profile.root} run under {backend.name}.")
    say(f"Network: {profile.summary()['Network']}")
    say(f"Scratch: {backend.temp_dir(profile)}")
    for hindrance in profile.warnings:
        say(hindrance)
    if excluded := profile.config.excluded_commands:
        say(f"Outside: {', '.join(excluded)}")
    headings = {Access.WRITE: "Writable", Access.READ: "Read-only", Access.HIDDEN: "Hidden"}
    for access, heading in headings.items():
        say("\n  ".join([heading, *(path for path, its in layout.paths.items() if its is access)]))
    say("\nThe nearest folder above a path decides. To open a path, add it to")
    say("sandbox.filesystem.allowRead or allowWrite in sayso.yaml.")


async def _verify(sandbox: Sandbox, env: dict[str, str]) -> int:
    say(f"Trying {sandbox.backend.name} on a project, a home folder and servers made for this.")
    failures = 0
    async for what, held in attempts(sandbox, env):
        failures += not held
        say(f"  {'ok' if held else 'FAILED':<6}  {what}")
    for gap in sandbox.backend.gaps(sandbox.profile.config):
        say(f"  {'gap':<6}  {gap}")
    return 1 if failures else 0


async def _run(sandbox: Sandbox, command: Sequence[str], env: dict[str, str]) -> int:
    here, root = Path.cwd(), sandbox.profile.root
    folder = str(here) if here.is_relative_to(root) else root
    env = {name: value for name, value in env.items() if name not in _ATTENDED}
    env |= {name: os.environ[name] for name in _ATTENDED if name in os.environ}
    async with sandbox.confine(command, folder, env) as launch:
        # In a session of its own, it cannot type into the terminal.
        process = await asyncio.create_subprocess_exec(
            *launch.argv,
            cwd=folder,
            env=launch.env,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(number, signal_session, process.pid, number)
        code = await process.wait()
        signal_session(process.pid, signal.SIGKILL)
    for note in launch.notes:
        click.echo(f"sayso: {note}", err=True)
    if code == 0 and launch.has_failed:
        return 1
    return code if code >= 0 else 128 - code

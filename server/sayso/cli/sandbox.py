"""Implements `sayso sandbox`."""

import asyncio
import os
import signal
from collections.abc import Sequence
from pathlib import Path

import click

from sayso.cli.local_runtime import project_at, with_runtime_database_optional
from sayso.cli.output import say
from sayso.cli.sandbox_check import check_sandbox
from sayso.domain.actors import COMMAND_LINE_ADMIN
from sayso.domain.errors import ConfigError, SandboxFailed
from sayso.domain.settings import Settings
from sayso.runtime import Runtime
from sayso.sandbox.layout import Access
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.tools.process.env import shell_environment
from sayso.tools.process.run import signal_session

_INTERACTIVE_VARIABLES = ("TERM", "EDITOR", "VISUAL", "GIT_EDITOR")


@with_runtime_database_optional
async def use_sandbox(
    runtime: Runtime, path: Path | None, command: Sequence[str], verify: bool
) -> int:
    """Describe the sandbox, verify it, or run a command in it. Return the exit code."""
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

    env = shell_environment(permissions.environment.variables, permissions.config.shell.pass_env)
    if verify:
        return await _verify(sandbox, env)
    permissions.workspace.resolve(".")  # This refuses Sayso's own folders.
    if command:
        return await _run(sandbox, command, env)
    _report_boundary(sandbox)
    return 0


def _report_backends(runtime: Runtime) -> None:
    config = runtime.config.current.sandbox
    say("Back ends, under these settings")
    for name, backend in runtime.permission_loader.backends.all.items():
        if name == "container" and config.backend != name:  # Asking an engine can take seconds.
            say(f"  {name:<11} off       It is tried only with `backend: container`.")
            continue
        try:
            backend.check(config.model_copy(update={"backend": name}))
        except SandboxFailed as failure:
            say(f"  {name:<11} unusable  {failure.problem}")
            continue
        gaps = backend.gaps(config)
        state = "partial   " + f"\n{'':<24}".join(gaps) if gaps else "full"
        say(f"  {name:<11} {state}")


def _report_boundary(sandbox: Sandbox) -> None:
    backend, profile = sandbox.backend, sandbox.profile
    layout = backend.build_layout(profile)
    say(f"\nCommands in {profile.root} run under {backend.name}.")
    say(f"Network: {profile.summary()['Network']}")
    say(f"Scratch: {backend.temp_dir(profile)}")
    if limits := backend.limits(profile.config):
        say(f"Image: {limits}")
    for warning in profile.warnings:
        say(warning)
    if excluded := profile.config.excluded_commands:
        say(f"Outside: {', '.join(excluded)}")
    headings = {Access.WRITE: "Writable", Access.READ: "Read-only", Access.HIDDEN: "Hidden"}
    for access, heading in headings.items():
        say(
            "\n  ".join(
                [heading, *(path for path, level in layout.paths.items() if level is access)]
            )
        )
    say("\nThe nearest folder above a path decides. To open a path, add it to")
    say("sandbox.filesystem.allowRead or allowWrite in sayso.yaml.")


async def _verify(sandbox: Sandbox, env: dict[str, str]) -> int:
    say(f"Trying {sandbox.backend.name} on a project, a home folder and servers made for this.")
    code = 0
    async for claim, passed in check_sandbox(sandbox, env):
        if not passed:
            code = 1
        say(f"  {'ok' if passed else 'FAILED':<6}  {claim}")
    for gap in sandbox.backend.gaps(sandbox.profile.config):
        say(f"  {'gap':<6}  {gap}")
    return code


async def _run(sandbox: Sandbox, command: Sequence[str], env: dict[str, str]) -> int:
    here, root = Path.cwd(), sandbox.profile.root
    folder = str(here) if here.is_relative_to(root) else root
    env = {name: value for name, value in env.items() if name not in _INTERACTIVE_VARIABLES}
    env |= {name: os.environ[name] for name in _INTERACTIVE_VARIABLES if name in os.environ}
    async with sandbox.confine(command, folder, env) as launch:
        # A new session keeps the command from injecting input into the terminal.
        process = await asyncio.create_subprocess_exec(
            *launch.argv,
            cwd=folder,
            env=launch.env,
            pass_fds=launch.descriptors,
            start_new_session=True,
        )
        loop = asyncio.get_running_loop()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
            loop.add_signal_handler(number, signal_session, process.pid, number)
        code = await process.wait()
        signal_session(process.pid, signal.SIGKILL)
    for note in launch.notes:
        click.echo(f"sayso: {note}", err=True)
    if code == 0 and launch.has_failed:
        return 1
    return code if code >= 0 else 128 - code

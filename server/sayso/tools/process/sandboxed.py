"""Runs a program in its sandbox, or outside if it has none."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from sayso.sandbox.backend import move_to_high_fd
from sayso.sandbox.layout import Layout
from sayso.sandbox.memfd import create_memfd
from sayso.sandbox.sandbox import NoSandbox, Sandbox
from sayso.tools.process.run import OutputSink, run_process


@dataclass(frozen=True)
class ProcessOutcome:
    """How a program ended, and what its sandbox reported."""

    code: int | None
    """The exit code, or None after a timeout."""
    notes: list[str]
    """Notes for the model on what the sandbox blocked."""
    layout: Layout = field(default_factory=Layout)
    """The paths that the program could read and write."""
    was_refused: bool = False
    """Whether the sandbox refused or undid part of its work, which fails it at any exit code."""


async def run_sandboxed(
    sandbox: Sandbox | NoSandbox,
    argv: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    seconds: float,
    output: OutputSink,
    errors: OutputSink | None = None,
    given: bytes | None = None,
) -> ProcessOutcome:
    """Run a program with `given` as its stdin. Raises SandboxFailed if it could not start."""
    start = partial(run_process, cwd=folder, seconds=seconds, output=output, errors=errors)
    descriptors: list[int] = []
    code = launch = None
    with contextlib.ExitStack() as stack, contextlib.suppress(TimeoutError):
        if given is not None:
            # A file is used, since writing to a pipe would block if the program never reads it.
            stdin = move_to_high_fd(create_memfd(given), stack)
            descriptors.append(stdin)
            argv = ["bash", "-c", f'exec "$@" <&{stdin} {stdin}<&-', "bash", *argv]
        if isinstance(sandbox, NoSandbox):
            code = await start(argv, env=env, descriptors=descriptors)
        else:
            async with sandbox.confine(argv, str(folder), env) as launch:
                descriptors = launch.descriptors + descriptors
                code = await start(launch.argv, env=launch.env, descriptors=descriptors)
    if launch is None:
        return ProcessOutcome(code, [])
    return ProcessOutcome(code, launch.notes, launch.layout, launch.has_failed)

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
    code: int | None
    """None if its time ran out."""
    notes: list[str]
    """What the sandbox refused it."""
    layout: Layout = field(default_factory=Layout)
    """What it could read and write."""
    was_refused: bool = False
    """Part of its work was refused or undone, so it failed whatever its exit code."""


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
    """`given` is its input. Raises SandboxFailed if it never began."""
    start = partial(run_process, cwd=folder, seconds=seconds, output=output, errors=errors)
    passed, code, launch = list[int](), None, None
    with contextlib.ExitStack() as stack, contextlib.suppress(TimeoutError):
        if given is not None:
            # Not a pipe, which a program that never reads would fill.
            passed.append(number := move_to_high_fd(create_memfd(given), stack))
            argv = ["bash", "-c", f'exec "$@" <&{number} {number}<&-', "bash", *argv]
        if isinstance(sandbox, NoSandbox):
            code = await start(argv, env=env, descriptors=passed)
        else:
            async with sandbox.confine(argv, str(folder), env) as launch:
                code = await start(
                    launch.argv, env=launch.env, descriptors=launch.descriptors + passed
                )
    if launch is None:
        return ProcessOutcome(code, [])
    return ProcessOutcome(code, launch.notes, launch.layout, launch.has_failed)

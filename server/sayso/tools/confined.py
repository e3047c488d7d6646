"""Runs a program in its sandbox, or outside if it has none."""

import contextlib
import fcntl
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sayso.sandbox.sandboxes import NoSandbox, Sandbox
from sayso.sandbox.unnamed import unnamed_file
from sayso.tools.process import Sink, run_process


@dataclass(frozen=True)
class Ended:
    code: int | None
    """None if its time ran out."""
    notes: list[str]
    """What the sandbox refused it."""


@contextlib.contextmanager
def _readable(data: bytes) -> Iterator[int]:
    """Not a pipe, which a program that never reads would fill."""
    with open(unnamed_file(data), "rb") as file:
        descriptor = fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 20)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


async def run_confined(
    sandbox: Sandbox | NoSandbox,
    argv: Sequence[str],
    folder: Path,
    env: Mapping[str, str],
    seconds: float,
    output: Sink,
    errors: Sink | None = None,
    given: bytes | None = None,
) -> Ended:
    """`given` is its input. Raises SandboxFailed if it never began."""
    start = partial(run_process, cwd=folder, seconds=seconds, output=output, errors=errors)
    notes, passed, code = list[str](), list[int](), None
    with contextlib.ExitStack() as stack, contextlib.suppress(TimeoutError):
        if given is not None:
            passed.append(number := stack.enter_context(_readable(given)))
            argv = ["bash", "-c", f'exec "$@" <&{number} {number}<&-', "bash", *argv]
        if isinstance(sandbox, NoSandbox):
            code = await start(argv, env=env, descriptors=passed)
        else:
            async with sandbox.enclosing(argv, str(folder), env) as launch:
                notes = launch.notes
                code = await start(
                    launch.argv, env=launch.env, descriptors=launch.descriptors + passed
                )
    return Ended(code, notes)

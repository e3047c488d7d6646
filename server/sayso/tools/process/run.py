"""Runs a program so that nothing it starts outlives the call, or the server."""

import asyncio
import contextlib
import os
import signal
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

OutputSink = Callable[[bytes], None]

# Descriptor 3 is a pipe that only the server holds open. However the server dies, the pipe closes,
# and a watcher in the background ends the whole session. Programs such as `timeout` move to a
# process group of their own, which is why the group alone is not enough.
WATCHDOG_SCRIPT = """\
( (trap '' HUP INT TERM; read -r _ <&3
   command -p pkill -KILL -s 0; kill -s KILL 0) >/dev/null 2>&1 & )
exec "$@" 3<&-
"""
_LAUNCHER = f"exec 3<&0 </dev/null\n{WATCHDOG_SCRIPT}"
_GRACE_SECONDS = 1


class _Reader(asyncio.Protocol):
    def __init__(self, sink: OutputSink) -> None:
        self._sink = sink
        self.closed = asyncio.Event()

    def data_received(self, data: bytes) -> None:
        self._sink(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()


async def open_output_pipe(
    sink: OutputSink, stack: contextlib.ExitStack | contextlib.AsyncExitStack
) -> tuple[int, asyncio.Event]:
    """A pipe's write end, for the caller to close, and an event that is set when all is read."""
    read_end, write_end = os.pipe()
    reader = _Reader(sink)
    pipe = stack.enter_context(os.fdopen(read_end, "rb", buffering=0))
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: reader, pipe)
    stack.callback(transport.close)
    return write_end, reader.closed


async def run_process(
    argv: Sequence[str],
    *,
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    output: OutputSink,
    errors: OutputSink | None = None,
    descriptors: Sequence[int] = (),
) -> int:
    """Return the exit code, or raise TimeoutError. Without `errors`, both streams are `output`."""
    with contextlib.ExitStack() as ours:
        with contextlib.ExitStack() as theirs:
            stdin, lifeline = os.pipe()
            theirs.callback(os.close, stdin)
            ours.callback(os.close, lifeline)

            readers: list[asyncio.Event] = []
            ends: list[int] = []
            for sink in filter(None, (output, errors)):
                write_end, closed = await open_output_pipe(sink, ours)
                theirs.callback(os.close, write_end)
                readers.append(closed)
                ends.append(write_end)

            process = await asyncio.create_subprocess_exec(
                *("/bin/sh", "-c", _LAUNCHER, "sh", *argv),
                cwd=cwd,
                env=env,
                stdin=stdin,
                stdout=ends[0],
                stderr=ends[-1],
                start_new_session=True,
                pass_fds=descriptors,
            )

        try:
            async with asyncio.timeout(seconds):
                return await process.wait()
        finally:
            await _end(process, readers)


async def _end(process: asyncio.subprocess.Process, readers: list[asyncio.Event]) -> None:
    if process.returncode is None:
        signal_session(process.pid, signal.SIGTERM)  # lets git and its kind remove their locks
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(process.wait(), _GRACE_SECONDS)
    signal_session(process.pid, signal.SIGKILL)

    # A daemon that left the session may hold the pipes open for ever.
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(_GRACE_SECONDS):
            await process.wait()
            for reader in readers:
                await reader.wait()


def signal_session(leader: int, number: signal.Signals) -> None:
    groups = {leader}
    with contextlib.suppress(FileNotFoundError):  # macOS has no /proc
        for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
            with contextlib.suppress(OSError):
                if os.getsid(pid) == leader:
                    groups.add(os.getpgid(pid))
    for group in groups:
        with contextlib.suppress(OSError):
            os.killpg(group, number)

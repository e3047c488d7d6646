"""Helpers for testing real sandboxes: files, servers and sockets for them to block."""

import contextlib
import os
import shlex
import socket
import sys
import tempfile
from pathlib import Path

from sayso.sandbox.landlock import kernel_abi
from support.loopback import LoopbackServer
from support.repositories import script
from support.waiting import require_program, skip_as_missing

LANDLOCK = {"backend": "landlock", "network": "closed"}


def require_backend(backend):
    if backend == "bubblewrap":
        require_program("bwrap")
    elif kernel_abi() < 3:
        skip_as_missing("Landlock")


def put(path, content="secret-canary"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return path


def python(code):
    return shlex.join([os.path.realpath(sys.executable), "-I", "-S", "-c", code])


def break_bubblewrap(sayso, body="echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1"):
    fake = script(sayso.root / "bin/bwrap", body)
    sayso.env["PATH"] = f"{fake.parent}:{sayso.env['PATH']}"
    return fake


class RecordingSite:
    """A loopback web server that records its requests."""

    def __init__(self, tls=None):
        self.asked, self.files = [], {}
        self.server = LoopbackServer(self.answer, tls)
        self.port, self.url = self.server.port, self.server.url

    def answer(self, exchange):
        self.asked.append((exchange.headers["host"], exchange.path, exchange.body))
        exchange.reply(200, self.files.get(exchange.path, b"hello from outside"))


@contextlib.contextmanager
def host_socket():
    """Yields a listening socket's path, and a way to see whether anything has connected."""
    with tempfile.TemporaryDirectory() as short, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(path := f"{short}/agent")
        listener.listen()
        listener.setblocking(False)

        def was_called():
            with contextlib.suppress(BlockingIOError):
                listener.accept()[0].close()
                return True
            return False

        yield Path(path), was_called

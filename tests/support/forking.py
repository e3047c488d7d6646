"""Runs `sayso` in a real process, forked from a fork server that has already imported it."""

import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest.mock import patch

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["support.prepared"])


def _run_with(target, arguments, env, cwd, streams):
    os.environ.clear()
    os.environ.update(env)
    os.chdir(cwd)
    for number, stream in enumerate(streams):
        os.dup2(stream.fileno(), number)
        stream.close()
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout.reconfigure(line_buffering=False)  # the parent's may be a terminal
    target(*arguments)


def _run_sayso(words, first=None):
    from sayso.cli import main

    if first:
        first()
    main([*map(str, words)], prog_name="sayso")


def die_at_file_rename(after):
    """Kill this process just before or after it renames a file. A write is too quick to catch."""

    def replace(*names, real=os.replace, **folders):
        if after or not folders:
            real(*names, **folders)
        if folders:
            os.kill(os.getpid(), signal.SIGKILL)

    os.replace = replace


def _run_child(target, arguments):
    def end_with_caller():
        """Exit with the test. An orphan would keep the fork server, and pytest's output, open."""
        multiprocessing.parent_process().join()
        os.kill(os.getpid(), signal.SIGKILL)

    threading.Thread(target=end_with_caller, daemon=True).start()
    target(*arguments)


def fork(target, *arguments):
    # The first call starts the fork server, which does not inherit sys.path.
    with patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        forkserver.ensure_running()
    process = _CONTEXT.Process(target=_run_child, args=(target, arguments), daemon=True)
    process.start()
    return process


def run_script(*words):
    sys.argv = [*map(str, words)]
    runpy.run_path(sys.argv[0])


class Fork:
    """A forked process, with as much of Popen's interface as the tests use."""

    def __init__(self, target, arguments, env, cwd, descriptors):
        streams = [Connection(each) for each in descriptors]  # These can be sent to a process.
        self._process = fork(_run_with, target, arguments, env, cwd, streams)
        for stream in streams:
            stream.close()
        self.pid = self._process.pid
        self.kill, self.terminate = self._process.kill, self._process.terminate

    @property
    def returncode(self):
        return self.poll()

    def poll(self):
        return self._process.exitcode

    def send_signal(self, number):
        os.kill(self.pid, number)

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("sayso", timeout)
        return self.poll()


class Forked(Fork):
    """A `sayso` command whose output and errors go to one file."""

    def __init__(self, words, env, cwd, output, input=os.devnull, first=None):
        output.write_text("")
        writing = [os.open(output, os.O_WRONLY | os.O_APPEND) for _ in range(2)]
        reading = os.open(input, os.O_RDONLY)
        super().__init__(_run_sayso, [words, first], env, cwd, [reading, *writing])


class Piped(Fork):
    """A `sayso` command with pipes for its input, output and errors."""

    def __init__(self, words, env, cwd):
        (its_input, given), (output, its_output), (errors, its_errors) = (os.pipe() for _ in "012")
        self.stdin, self.stdout, self.stderr = map(os.fdopen, (given, output, errors), "wrr")
        super().__init__(_run_sayso, [words], env, cwd, [its_input, its_output, its_errors])

    def communicate(self, given="", timeout=None):
        with ThreadPoolExecutor(2) as threads:
            reading = [threads.submit(pipe.read) for pipe in (self.stdout, self.stderr)]
            with suppress(BrokenPipeError), self.stdin:
                self.stdin.write(given)
            try:
                self.wait(timeout)
            finally:
                self.kill()
            return [each.result() for each in reading]

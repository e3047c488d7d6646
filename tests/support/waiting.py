"""Waits for conditions, and finds the programs that tests need."""

import os
import secrets
import shutil
import subprocess
import time

import pytest


def eventually(probe, seconds=40):
    began = time.monotonic()
    while not (value := probe()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.02 + waited / 10, 0.2))  # a probe takes from what it is waiting for
    return value


def require_program(*names):
    """The path of one of these programs. Its absence is a skip for a user, and a failure in CI."""
    for name in names:
        if found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
            return found
    return skip_as_missing(names[0])


def skip_as_missing(what):
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    stop(f"{what} is not installed")


def long_running_command():
    """A command that waits, and a way to count its runs. A sandbox's process ids are its own."""
    command = f"sleep 300.{secrets.randbelow(10**9)}"
    asked = [require_program("pgrep"), "--count", "--full", "--exact", command]
    return command, lambda: int(subprocess.run(asked, capture_output=True).stdout)


def is_alive(pid):
    asked = [require_program("ps"), "-o", "stat=", "-p", str(pid)]
    state = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")

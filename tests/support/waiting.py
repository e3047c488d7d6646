"""Waits for conditions, and finds the programs that tests need."""

import os
import secrets
import shutil
import subprocess
import time

import pytest


def eventually(probe, seconds=40):
    """Call `probe` until its result is true, and return that."""
    began = time.monotonic()
    while not (value := probe()):
        waited = time.monotonic() - began
        assert waited < seconds, f"still false after {seconds} s"
        time.sleep(min(0.02 + waited / 10, 0.2))  # Probing slows what it waits for.
    return value


def require_program(*names):
    """Return the path of one of these programs. If there is none, skip, or fail in CI."""
    for name in names:
        if found := shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin"):
            return found
    return skip_as_missing(names[0])


def skip_as_missing(what):
    stop = pytest.fail if os.environ.get("CI") else pytest.skip
    stop(f"{what} is not installed")


def long_running_command():
    """Return a command that sleeps, and a function that counts its processes by name."""
    command = f"sleep 300.{secrets.randbelow(10**9)}"
    asked = [require_program("pgrep"), "--count", "--full", "--exact", command]
    return command, lambda: int(subprocess.run(asked, capture_output=True).stdout)


def is_alive(pid):
    asked = [require_program("ps"), "-o", "stat=", "-p", str(pid)]
    state = subprocess.run(asked, capture_output=True, text=True).stdout.strip()
    return bool(state) and not state.startswith("Z")

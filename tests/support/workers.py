"""Forks pytest's workers from the process that each `sayso` is forked from.

Otherwise every worker loads all the libraries twice: for itself, and for a parent of its own forks.
"""

import os
from contextlib import suppress

from execnet import gateway_io

from support.forking import Fork


def _serve(line):
    with suppress(AttributeError, OSError):  # only Linux has it
        # A thread that wakes then waits its turn, and does not push a busy one off its core.
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
    exec(line, {})


class _Worker(gateway_io.Popen2IOMaster):
    def __init__(self, command, execmodel):
        (its_input, given), (output, its_output) = os.pipe(), os.pipe()
        streams = [its_input, its_output, os.dup(2)]
        self.popen = Fork(_serve, command[-1:], {**os.environ}, os.getcwd(), streams, daemon=False)
        gateway_io.Popen2IO.__init__(self, *map(os.fdopen, (given, output), "wr"), execmodel)


def fork_workers():
    gateway_io.Popen2IOMaster = _Worker

"""Kills a server many times under load. Usage: kills.py sqlite|postgres [KILLS] [SEED]"""

import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from support.campaign import Campaign
from support.model import ScriptedModel
from support.postgres import OwnPostgres
from support.servers import SubprocessServer


def main(database, kills=1_000, seed=1):
    with ExitStack() as stack:
        root, url = Path(stack.enter_context(tempfile.TemporaryDirectory())), None
        if database == "postgres":
            stack.callback((postgres := OwnPostgres()).close)
            url = postgres.create()
        stack.callback((server := SubprocessServer(root, ScriptedModel(), url)).stop)
        began, counts = time.monotonic(), Campaign(server, int(seed)).run(int(kills))
        minutes = (time.monotonic() - began) / 60
        print(f"{database}, seed {seed}: {kills} kills in {minutes:.0f} minutes, and no fault.")
        print(counts)


if __name__ == "__main__":
    main(*sys.argv[1:])

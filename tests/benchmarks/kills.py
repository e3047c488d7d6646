"""Kills a server many times under load. Usage: kills.py sqlite|postgres [KILLS] [SEED]"""

import shutil
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from support.kills.campaign import Campaign
from support.model import ScriptedModel
from support.postgres import OwnPostgres
from support.servers import SubprocessServer


def main(database, kills=1_000, seed=1):
    root, url = Path(tempfile.mkdtemp(prefix="sayso-kills-")), None
    print(f"{database}, seed {seed}. After a fault, the server's files stay in {root}.")
    with ExitStack() as stack:
        if database == "postgres":
            stack.callback((postgres := OwnPostgres()).close)
            url = postgres.create()
        stack.callback((server := SubprocessServer(root, ScriptedModel(), url)).stop)
        began, counts = time.monotonic(), Campaign(server, int(seed), int(kills)).run()
    print(f"{kills} kills in {(time.monotonic() - began) / 60:.0f} minutes, and no fault.")
    for name, count in counts.items():
        print(f"  {name}: {count:,}")
    shutil.rmtree(root)


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Warms up the fork server, which saves seconds in each test that starts a `sayso` process."""

import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

from sayso.domain.gc_tuning import gc_frozen_after


def _rehearse():
    """Run one conversation, since libraries load much of themselves on first use."""
    from support.model import ScriptedModel, use
    from support.servers import ThreadServer

    with tempfile.TemporaryDirectory() as folder, closing(ScriptedModel()) as model:
        sayso = ThreadServer(Path(folder), model).start()
        calls = use("list_files"), use("write_file", path="a", content="a")
        sayso.answer(run := sayso.send(sayso.chat(write_file="ask"), *calls))
        sayso.wait_for_run(run)
        sayso.stop()
        sayso.http.close()


with gc_frozen_after():
    for name in (
        *("sayso.cli.serve", "sayso.cli.embedded_server", "sayso.cluster.node", "mcp"),
        *("sayso.model.messages_api", "sqlalchemy.dialects.postgresql.psycopg", "alembic.command"),
        *("sayso.cli.run", "sayso.cli.local_runtime", "sayso.store.postgres", "support.forking"),
    ):
        import_module(name)
    _rehearse()

"""What each forked `sayso` finds done. It takes seconds, and hundreds of tests start a process."""

import tempfile
from contextlib import closing
from importlib import import_module
from pathlib import Path

from sayso.domain.gc_tuning import for_good


def _rehearse():
    """Libraries leave much of their loading until they are first used."""
    from support.model import ScriptedModel, use
    from support.servers import InThread

    with tempfile.TemporaryDirectory() as folder, closing(ScriptedModel()) as model:
        sayso = InThread(Path(folder), model).start()
        calls = use("list_files"), use("write_file", path="a", content="a")
        sayso.answer(run := sayso.send(sayso.chat(write_file="ask"), *calls))
        sayso.settled(run)
        sayso.stop()
        sayso.http.close()


with for_good():
    for name in (
        *("sayso.cli.serve", "sayso.cli.embedded_server", "sayso.cluster.node", "mcp"),
        *("sayso.model.messages_api", "sqlalchemy.dialects.postgresql.psycopg", "alembic.command"),
        *("sayso.cli.run", "sayso.cli.local_runtime", "sayso.store.postgres", "support.forking"),
    ):
        import_module(name)
    jinja = import_module("sayso.http.app").blank_app().state.templates._jinja
    for name in jinja.list_templates():
        jinja.get_template(name)
    _rehearse()

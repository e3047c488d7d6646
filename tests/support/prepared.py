"""What each forked `sayso` finds done. It takes seconds, and hundreds of tests start a process."""

from importlib import import_module

from sayso.domain.loading import for_good

with for_good():
    for name in (
        *("sayso.cli.serving", "sayso.cli.own_server", "sayso.cluster.member", "mcp"),
        *("sayso.model.messages_api", "sqlalchemy.dialects.postgresql.psycopg", "alembic.command"),
        *("sayso.cli.headless", "sayso.cli.beside", "sayso.store.postgres", "support.forking"),
    ):
        import_module(name)
    jinja = import_module("sayso.http.app").blank_app().state.templates._jinja
    for name in jinja.list_templates():
        jinja.get_template(name)
    import_module("sqlalchemy.orm").configure_mappers()

"""Makes conversations of a chosen age, more quickly than the API would."""

from datetime import UTC, datetime, timedelta

from sayso.domain.actors import OPERATOR


def add_conversations(sayso, name, count, project=None, *, days_old=0):
    """Store conversations called "NAME 0" and so on, all last used at the same moment."""
    at = f"{datetime.now(UTC) - timedelta(days=days_old):%Y-%m-%d %H:%M:%S.%f}"
    at += "+00" if sayso.database_url else ""
    place = f"'{project}'" if project else "NULL"
    ids = [f"conv_{name}{number:04}" for number in range(count)]
    rows = ", ".join(
        f"('{id}', '{OPERATOR}', '{name} {number}', {place}, '{{}}', 'idle', 1, 0, '{at}', '{at}')"
        for number, id in enumerate(ids)
    )
    sayso.sql(
        "INSERT INTO conversation (id, owner_id, title, project_id, settings, status, version, "
        f"last_event, created_at, updated_at) VALUES {rows}"
    )
    return ids


def add_project(sayso, name):
    (folder := sayso.root / name).mkdir()
    return sayso.api("POST", "/projects", {"name": name, "path": str(folder)})["id"]

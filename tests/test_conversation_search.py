"""The search of conversations, the list of them all, and the sidebar."""

from datetime import UTC, datetime

import pytest
from alembic import command
from alembic.config import Config
from bs4 import BeautifulSoup
from sqlalchemy import MetaData

from sayso.domain.actors import OPERATOR
from sayso.store.connect import MIGRATIONS
from sayso.store.database import sqlite_engine
from sayso.store.postgres import postgres_engine
from sayso.store.search.index import answer_text
from sayso.store.search.words import excerpt, fold, mark_matches, parse_terms
from support.model import text, use
from support.recent import add_conversations, add_project

# A text, a query that finds it, and the part of the text that is then marked.
SPELLINGS = [
    ("Die Übersicht", "übersicht", "Übersicht"),
    ("Ein U\u0308berblick", "ÜBERB", "U\u0308berblick"),
    ("Crème brûlée", "bru\u0302lee", "brûlée"),
    ("Große Straße", "STRASSE", "Straße"),
    ("DER FUSSBALL", "fußball", "FUSSBALL"),
    ("İSTANBUL", "istanbul", "İSTANBUL"),
    ("ISPARTA", "\u0131sparta", "ISPARTA"),
    ("Łódź", "lodz", "Łódź"),
    ("ПРИВЕТ, мир", "привет", "ПРИВЕТ"),
    ("ΟΔΟΣ", "οδός", "ΟΔΟΣ"),
    ("東京タワーに行く", "タワー", "タワー"),
    ("これはﾃﾞｰﾀです", "データ", "ﾃﾞｰﾀ"),
    ("使用Python编程", "python编", "Python编"),
    ("서울에서 만나요", "서울", "서울에서"),
    ("ภาษาไทยง่าย", "ไทย", "ไทย"),
    ("שָׁלוֹם", "שלום", "שָׁלוֹם"),
    ("مَرْحَبًا", "مرحبا", "مَرْحَبًا"),
    ("हिन्दी भाषा", "हिन्दी", "हिन्दी"),
    ("soft\u00adware", "software", "soft\u00adware"),
    ("an o\ufb03ce", "office", "o\ufb03ce"),
    ("call snake_case(1e5)", "“Snake case”", "snake_case"),
    ("a" * 3_000, "a" * 400, "a" * 3_000),
]
EMPTY = {str: "", int: 0, float: 0, bool: False, object: {}}


def search(sayso, query, **more):
    return sayso.request("GET", "/api/search", params={"q": query, **more}).json()


def found(sayso, query):
    return [(hit["kind"], hit["conversation_id"]) for hit in search(sayso, query)["items"]]


def new_chat(sayso, title=None):
    return sayso.api("POST", "/conversations", {"title": title})["id"]


def open_page(sayso, path):
    response = sayso.request("GET", path)
    assert response.status_code == 200, response.text
    return BeautifulSoup(response.text, "html.parser")


def texts(element, selector):
    return [" ".join(each.get_text().split()) for each in element.select(selector)]


def all_pages(sayso, path, selector):
    """Return the texts that match the selector, for each page that Next page leads to."""
    page = open_page(sayso, path)
    following = page.select_one("[rel=next]")
    rest = all_pages(sayso, following["href"], selector) if following else []
    return [texts(page, selector), *rest]


@pytest.mark.both_databases
def test_case_accents_and_scripts_are_alike_in_titles_and_replies(sayso):
    titled = [new_chat(sayso, said[:200]) for said, _, _ in SPELLINGS]
    chat = new_chat(sayso)
    sayso.wait_for_run(sayso.send(chat, text("\n".join(said for said, _, _ in SPELLINGS))))
    for title, (_, query, _) in zip(titled, SPELLINGS, strict=True):
        assert found(sayso, query) == [("reply", chat), ("title", title)], query
    for other in ("bersicht", "タワーン", "ワタ", "テータ", '"case snake"', "हन्द"):
        assert found(sayso, other) == [], other


@pytest.mark.parametrize(("said", "query", "marked"), SPELLINGS, ids=range(len(SPELLINGS)))
def test_a_match_is_marked_as_it_was_written(said, query, marked):
    pieces = mark_matches(said, parse_terms(query))
    assert [piece.text for piece in pieces if piece.is_match] == [marked]
    assert "".join(piece.text for piece in pieces) == said


@pytest.mark.parametrize("before", [0, 379, 380, 399, 400, 401, 20_000])
def test_an_excerpt_holds_the_match_wherever_that_is(before):
    said = "Maße " * before + "die Übersicht hier" + " mehr" * 500
    assert "die Übersicht hier" in excerpt(said, parse_terms('"ubersicht HIER"'))


@pytest.mark.both_databases
def test_the_end_of_a_very_long_reply_is_found_and_a_long_query_is_refused(sayso):
    chat = new_chat(sayso)
    reply = "".join(chr(0x4E00 + number % 20_000) for number in range(130_000)) + " zebra"
    sayso.wait_for_run(sayso.send(chat, text(reply)))
    [hit] = search(sayso, "zebra")["items"]
    assert hit["excerpt"].endswith(" zebra")
    assert found(sayso, " ".join(reply[:250])) == [("reply", chat)]
    assert found(sayso, " ".join(reply[:240]) + " yak") == []
    assert "at most 500 characters" in str(search(sayso, "a" * 501))


@pytest.mark.both_databases
def test_a_long_conversation_hides_no_other_and_every_hit_can_be_reached(sayso):
    named, short, long = new_chat(sayso, "Okapi facts"), new_chat(sayso), new_chat(sayso, "Long")
    sayso.wait_for_run(sayso.send(short, text="One <b>okapi</b>"))
    for number in range(26):
        sayso.wait_for_run(sayso.send(long, text(f"Okapi {number}b"), text=f"Okapi {number}a"))
    newest_first = [f"Okapi {number}{part}" for number in range(25, -1, -1) for part in "ba"]

    first = search(sayso, "okapi", limit=50)
    rest = search(sayso, "okapi", cursor=first["next"])
    excerpts = [hit["excerpt"] for hit in first["items"] + rest["items"]]
    assert (excerpts, rest["next"]) == ([*newest_first, "One <b>okapi</b>", ""], None)
    assert len(search(sayso, "okapi", conversation_id=short)["items"]) == 1
    first = search(sayso, "okapi", grouped=True, limit=2)
    groups = first["items"] + search(sayso, "okapi", grouped=True, cursor=first["next"])["items"]
    counts = [(hit["conversation_id"], hit["matches"]) for hit in groups]
    assert counts == [(short, 1), (named, 1), (long, 52)]

    page = open_page(sayso, "/search?q=okapi")
    assert texts(page, ".hit span") == ["One <b>okapi</b>", *newest_first[:3]]
    assert texts(page, ".all-hits") == ["Show all 52 matches"]
    pages = all_pages(sayso, page.select_one(".all-hits")["href"], ".hit span")
    assert pages == [newest_first[:50], newest_first[50:]]
    assert (
        texts(open_page(sayso, f"/search?q=okapi&project={add_project(sayso, 'a')}"), ".hit") == []
    )

    for number in range(21):
        new_chat(sayso, f"Tapir {number}")
    pages = all_pages(sayso, "/search?q=tapir&project=none", ".result-heading a")
    assert pages == [[f"Tapir {number}" for number in range(20, 0, -1)], ["Tapir 0"]]
    for path in ("/api/search?q=a&", "/search?q=a&", "/search?"):
        assert sayso.request("GET", f"{path}cursor=x").status_code == 400
        assert sayso.request("GET", f"{path}cursor={'9' * 17}").status_code in (200, 400)
        for name in ("project", "conversation", "conversation_id", "cursor"):
            assert sayso.request("GET", f"{path}{name}=1-%00").status_code < 500

    other = sayso.user("dev")
    assert search(other, "okapi", conversation_id=long)["items"] == []
    assert other.request("GET", f"/search?q=okapi&conversation={long}").status_code == 404
    assert texts(open_page(other, "/search"), ".result-heading") == []


@pytest.mark.both_databases
def test_answers_and_messages_with_files_are_found_through_branches_and_renames(sayso):
    chat = new_chat(sayso, "Before")
    file = sayso.request("POST", f"/api/conversations/{chat}/attachments?name=a.txt", content="a")
    sayso.model.queue_replies(use("ask_user", question="Which drink?", options=["Tea"]))
    body = {"text": "See the menu", "attachments": [file.json()["id"]]}
    run = sayso.api("POST", f"/conversations/{chat}/messages", body)["id"]
    question = sayso.reply(run, "Rooibos, please")
    sayso.wait_for_run(run)
    [hit] = search(sayso, "rooibos")["items"]
    assert (hit["source_id"], hit["excerpt"]) == (question["id"], "Which drink? Rooibos, please")

    copy = sayso.api("POST", f"/conversations/{chat}/branches", {})["id"]
    for query, kind in {"rooibos": "answer", "menu": "message", "done": "reply"}.items():
        assert found(sayso, query) == [(kind, copy), (kind, chat)]
    sayso.api("PATCH", f"/conversations/{chat}", {"title": "After"})
    assert found(sayso, "before") + found(sayso, "after") == [("title", copy), ("title", chat)]
    sayso.api("DELETE", f"/conversations/{copy}")
    assert found(sayso, "rooibos") == [("answer", chat)]
    assert sayso.sql(f"SELECT id FROM search_entry WHERE conversation_id = '{copy}'") == []
    if not sayso.database_url:
        sayso.sql("INSERT INTO search_index (search_index, rank) VALUES ('integrity-check', 1)")


def test_secret_answers_are_not_indexed():
    secrets = {name: {} for name in ("db_password", "apiKey", "accessToken", "PIN")}
    secrets |= {name: {} for name in ("DBPassword", "PGPASSWORD", "JWTSecret", "ssh_key")}
    secrets |= {"d": {"description": "Your API key"}, "e": {"anyOf": [{"format": "password"}]}}
    secrets |= {"a": {"format": "password"}, "b": {"writeOnly": True}, "c": {"title": "Secret"}}
    form = {"properties": secrets | {"shipping": True, "pinned": {}}}
    answer = dict.fromkeys(secrets, "hidden") | {"shipping": ["air", "sea"], "pinned": 2}
    assert answer_text("Order?", answer, form) == "Order?\nshipping: air, sea\npinned: 2"
    assert answer_text("Your password?", "hidden", None) == "Your password?"
    assert answer_text("Your password?", {"value": "hidden"}, {}) == "Your password?"


def test_any_answer_to_any_form_can_be_indexed():
    assert answer_text("Ports?", {"open": [80, 443]}, {"properties": []}) == "Ports?\nopen: 80, 443"


@pytest.mark.parametrize("marks", ["\u0f73", "\u0f72\u200d\u0f71", "\uff9e\u0334"])
def test_an_endless_run_of_marks_is_cut_before_it_is_sorted(marks):
    """Unicode's normalization sorts such a run, in quadratic time."""
    assert parse_terms(f"a{marks * 100} b")[-1] == " b"
    assert fold(f"a{marks * 500_000} b") == fold(f"a{marks * 30} b")


@pytest.mark.parametrize("kind", ["sqlite", "postgres"])
@pytest.mark.sqlite_only
def test_what_was_stored_before_the_index_was_rebuilt_is_found(kind, unstarted, request):
    unstarted.data.mkdir()
    engine = sqlite_engine(unstarted.data / "sayso.db", writes=True)
    if kind == "postgres":
        postgres = request.getfixturevalue("postgres")
        unstarted.env["SAYSO_DATABASE_URL"] = unstarted.database_url = url = postgres.create()
        request.addfinalizer(lambda: (unstarted.stop(), postgres.drop(url)))
        engine = postgres_engine(url, writes=True)
    with engine.begin() as connection:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", str(MIGRATIONS))
        command.upgrade(config, "0023")
        store_old_conversation(connection)
    engine.dispose()

    sayso = unstarted.start()
    assert found(sayso, "übersicht") == [("title", "chat")]
    kinds = [kind for kind, _ in found(sayso, "STRASSE")]
    assert kinds == ["reply", "answer", "steering", "message"]
    assert found(sayso, "hunter2") == found(sayso, "note") == []


def store_old_conversation(connection):
    """Store a row of each kind, a second apart. Columns that do not matter get empty values."""
    tables = MetaData()
    tables.reflect(connection)
    seconds = iter(range(60))

    def add(table, id, **values):
        at = datetime(2026, 1, 1, 0, 0, second := next(seconds), tzinfo=UTC)
        values |= {"id": id, "conversation_id": "chat", "run_id": "run", "call_id": "call"}
        values |= {"created_at": at, "updated_at": at, "position": second}
        columns = tables.tables[table].columns
        required = {each.name: each.type.python_type for each in columns if not each.nullable}
        row = {name: EMPTY.get(kind) for name, kind in required.items()}
        row |= {name: value for name, value in values.items() if name in columns}
        connection.execute(tables.tables[table].insert(), row)

    add("conversation", "chat", title="Übersicht", status="idle", owner_id=OPERATOR)
    add("run", "run", status="completed", input="Die Straße")
    add("call", "call", status="succeeded")
    add("steering_message", "steering", status="delivered", input="Straße!")
    answer = {"street": "Straße", "password": "hunter2"}
    add("question", "question", status="answered", answer=answer, form={})
    add("message", "note", role="user", ending="whole", content=[text("A note")])
    add("message", "reply", role="assistant", ending="whole", content=[text("\0Straße")])


@pytest.mark.both_databases
def test_the_sidebar_groups_by_project_and_age_and_leads_to_older_conversations(sayso):
    assert texts(open_page(sayso, "/sidebar"), "p") == ["No conversations yet."]
    sayso.card(sayso.send(sayso.chat(), use("bash", command="true"), text="Asking"))
    busy, quiet = add_project(sayso, "busy"), add_project(sayso, "quiet")
    add_project(sayso, "unused")
    add_conversations(sayso, "fresh", 60, busy)
    [oldest] = add_conversations(sayso, "ancient", 1, busy, days_old=400)
    add_conversations(sayso, "week", 1, quiet, days_old=3)
    add_conversations(sayso, "month", 1, quiet, days_old=20)
    add_conversations(sayso, "loose", 1, days_old=2)

    page = open_page(sayso, "/")
    assert texts(page, ".group-name") == ["Needs an answer", "busy", "No project", "quiet"]
    assert texts(page, "#group-waiting li") == ["Asking Demo waiting"]
    expected = ["Last 7 days", "week 0", "Last 30 days", "month 0"]
    assert texts(page, f"#group-{quiet} :is(.period, a)") == expected
    assert len(page.select(f"#group-{busy} li")) == 13
    for path in (f"/conversations/{oldest}", f"/sidebar?current={oldest}"):
        assert texts(open_page(sayso, path), ".group [aria-current]") == ["ancient 0"]

    older = page.select_one(f"#group-{busy} .see-more")["href"]
    first, second = all_pages(sayso, older, ".result-heading a")
    assert first + second == [*(f"fresh {number}" for number in range(59, -1, -1)), "ancient 0"]
    assert sum(map(len, all_pages(sayso, "/search", ".result-heading a"))) == 65

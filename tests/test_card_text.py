"""Cards show names and sentences as people read them, and hide nothing in either."""

import re

import pytest

from sayso.cli.approvals import card_text
from sayso.domain.actors import describe_actor, describe_sign_in
from sayso.domain.card_summaries import summarize_card
from sayso.http.filters import prose, verbatim
from support.model import use
from support.repositories import git, with_remote
from support.sandboxes import put
from support.teams import chat_in, project_for


def as_tags(text):
    return "".join(chr(0xE0000 + ord(letter)) for letter in text)


@pytest.mark.parametrize(
    "text",
    [
        "Careful \u26a0\ufe0f and \u2764\ufe0e",
        "1\ufe0f\u20e3",
        "\U0001f469\U0001f3fd\u200d\U0001f4bb \U0001f3f3\ufe0f\u200d\U0001f308",
        f"\U0001f3f4{as_tags('gbsct')}\U000e007f",
        "\u0645\u06cc\u200c\u062e\u0648\u0627\u0647\u0645",  # Persian
        "\u0915\u094d\u200d\u0937",  # Hindi
        "\u0e44\u0e17\u0e22\u200b\u0e14\u0e35",  # Thai
        "\u05e9\u05dc\u05d5\u05dd!\u200f",  # Hebrew
        "Continuer\u202f? 10\u00a0kg \u306f\u3044\u3000\u306d",
        "one\r\ntwo",
    ],
)
def test_prose_keeps_the_invisible_characters_that_it_needs_and_code_does_not(text):
    assert prose(text) == text
    assert "<mark" in verbatim(text)


@pytest.mark.parametrize(
    ("text", "hidden"),
    [
        ("Y\u200bes pay\u200cpal a\u200db a\u200fb a\u00adb a\rb", 6),
        ("\u05d0\u202eb \u0645\u2066x", 2),
        (f"Hi{as_tags('allow')}", 5),
        (f"\U0001f3f4{as_tags('allow')}\U000e007f", 6),
        ("\U0001f600\ufe0f\ufe0f\ufe0e\ufe01\U000e0100", 4),
        ("\U0001f600\u200d\u200d\U0001f600 1\ufe0f a\ufe0f \u845b\U000e0141", 5),
        ("\u0645\u200c\u200d\u200c\u200d\u0645 \u0645\u200f\u200e\u200f.", 5),
        ("a\u00a0\u2009\u00a0b\u3164\u2800", 4),
    ],
)
def test_prose_spells_out_what_could_hide_or_reorder_text(text, hidden):
    assert prose(text).count("<mark") == hidden


@pytest.mark.parametrize(
    ("stored", "to_operator", "to_bea"),
    [
        ("browser (start-up token)", "you", "the operator"),
        ("browser (SAYSO_TOKEN)", "you", "the operator"),
        ("phone (token ci)", "you (phone)", "the operator (phone)"),
        ("SAYSO_TOKEN", "you (API)", "the operator (API)"),
        ("token ci", "you (token ci)", "the operator (token ci)"),
        ("command line", "you (command line)", "the operator (command line)"),
        ("bea (browser)", "bea", "you"),
        ("bea (browser, token x (y))", "bea", "you"),
        ("bea (token ci)", "bea (token ci)", "you (token ci)"),
        ("browser (browser)", "browser", "browser"),
        ("the assistant", "the assistant", "the assistant"),
    ],
)
def test_a_record_names_the_person_and_not_their_session(stored, to_operator, to_bea):
    assert describe_actor(stored, "operator") == to_operator
    assert describe_actor(stored, "bea") == to_bea


@pytest.mark.parametrize(
    ("call", "sentence", "in_view"),
    [
        (
            use("bash", command="echo a" + "\n" * 90 + "rm b", timeout_s=9),
            "Run 2 commands on 91 lines, with no sandbox.",
            ["command", "Sandbox", "Undo"],
        ),
        (
            use("bash", command="ls", cwd="link"),
            "Run a command in `link`, with no sandbox.",
            ["command", "cwd", "Folder", "Sandbox", "Undo"],
        ),
        (
            use("bash", command="ls", cwd="namesake"),
            "Run a command in `namesake`, with no sandbox.",
            ["command", "cwd", "Folder", "Sandbox", "Undo"],
        ),
        (
            use("bash", command="ls", cwd="real/"),
            "Run a command in `real/`, with no sandbox.",
            ["command", "Sandbox", "Undo"],
        ),
        (
            use("bash", command="ls", cwd=None, background=None, allow_hosts=None),
            "Run a command, with no sandbox.",
            ["command", "Sandbox", "Undo"],
        ),
        (use("write_file", path="real/a", content="x"), "Overwrite the file `real/a`.", []),
        (use("write_file", path="link/b", content="x"), "Create the file `link/b`.", ["File"]),
        (
            use("edit_file", path="real/a", old_string="old", new_string="new"),
            "Edit the file `real/a`.",
            [],
        ),
        (
            use("write_file", path="a` is safe. `b", content="x"),
            "Create the file `aU+0060 is safe. U+0060b`.",
            ["File"],
        ),
        (
            use("web_fetch", url=f"https://docs.{'a' * 60}.example.com/", max_chars=9),
            f"Fetch a page from `…{'a' * 48}.example.com`.",
            ["url"],
        ),
        (
            use("web_fetch", url="https://\u0430pp.example.com/"),
            "Fetch a page from `xn--pp-6kc.example.com`.",
            ["url"],
        ),
        (
            use("web_fetch", url="https://a]b.example.com/"),
            "Fetch a page from `a%5Db.example.com`.",
            ["url"],
        ),
        (use("git_fetch"), "Fetch the branches and new tags of `origin`.", ["Remote"]),
        (
            use("git_push", force=True),
            "Force-push 1 commit to `origin/main`.",
            ["Remote", "Commits to push"],
        ),
        (
            use("git_push", tag="v1"),
            "Push the tag `v1` and 1 commit to `origin`.",
            ["Remote", "Commits to push"],
        ),
        (
            use("spawn_job", prompt="Count."),
            "Start a job for this task in the lane `all`.",
            ["prompt", "Lane", "Runs"],
        ),
    ],
    ids=lambda value: value["name"] if isinstance(value, dict) else "",
)
def test_a_summary_folds_away_only_what_its_sentence_says(sayso, call, sentence, in_view):
    jobs = {"dispatch": True, "lanes": [{"name": "all"}]}
    sayso.configure({"sandbox": {"enabled": False}, "jobs": jobs})
    with_remote(sayso.folder)
    git(sayso.folder, "tag", "v1")
    put(sayso.folder / "real/a", "old")
    (sayso.folder / "link").symlink_to("real")
    (sayso.folder / "real/namesake").mkdir()
    (sayso.folder / "namesake").symlink_to("real/namesake")
    chat = sayso.chat(**{call["name"]: "ask"})
    card = sayso.card(sayso.send(chat, use("read_file", path="real/a"), call))

    summary = summarize_card(card["tool"], card["arguments"], card["preview"])
    preview = card["preview"] or {"facts": {}, "lists": {}}
    minor = {*summary.minor_arguments, *summary.minor_facts}
    names = [*card["arguments"], *preview["facts"], *preview["lists"]]
    assert summary.sentence == sentence
    assert [name for name in names if name not in minor] == in_view
    assert sentence in card_text(card)
    assert card["id"] in sayso.request("GET", "/inbox").text


@pytest.mark.parametrize("ending", ["allowed", "declined", "stopped", "denied"])
def test_a_note_on_a_stale_card_is_in_the_result_however_the_call_ends(sayso, ending):
    put(sayso.folder / "go.sh", "echo one")
    run = sayso.send(sayso.chat(), use("bash", command="sh go.sh"))
    sayso.card(run)
    put(sayso.folder / "go.sh", "echo two")
    sayso.answer(run, note="First note.")
    assert sayso.card(run)["preview"]["changes"] == ["The script go.sh has changed."]

    if ending == "stopped":
        sayso.api("POST", f"/runs/{run}/cancel")
    else:
        if ending == "denied":
            sayso.configure({"permissions": {"deny": ["Bash(sh *)"]}})
        sayso.answer(run, ending != "declined", note="Second note.")
    [call] = sayso.wait_for_run(run, "cancelled" if ending == "stopped" else "completed")[
        "tool_calls"
    ]
    assert call["result"].count("First note.") == 1
    assert call["result"].count("Second note.") == (ending != "stopped")


def test_a_question_keeps_its_emoji_and_words_whole_open_and_answered(sayso):
    words = "\u26a0\ufe0f \u0645\u06cc\u200c\u0631\u0648\u0645"
    chat = sayso.chat()
    run = sayso.send(chat, use("ask_user", question=words, options=[words]))
    sayso.question(run)
    pages = [sayso.request("GET", f"/conversations/{chat}").text]
    sayso.reply(run, words)
    sayso.wait_for_run(run)
    pages.append(sayso.request("GET", f"/conversations/{chat}").text)
    for page in pages:
        assert words in page
        assert not re.search(r"U\+(FE0F|200C)", page)
    assert "Answered by <bdi>you (API)</bdi>" in pages[1]


def test_the_sample_card_is_still_offered_after_a_first_conversation(sayso):
    sayso.chat()
    assert "Show me a card" in sayso.request("GET", "/").text


def test_only_the_owner_can_try_rules_on_an_edit(sayso):
    dev, reviewer = map(sayso.user, ("dev", "reviewer"))
    chat = chat_in(dev, project_for(sayso, members=["dev"], approvers=["reviewer"]))
    card = dev.card(dev.send(chat, use("bash", command="make test")))
    proposed = "\n".join(card["proposals"])
    form = {"rules": proposed, "proposed": proposed, "scope": "conversation", "others": "{}"}
    address = f"/approvals/{card['id']}/backtest"

    def tried(user, command):
        return user.request("POST", address, data=form | {"text-0": command})

    assert "Bash(make lint)" in tried(dev, "make lint").text
    assert "no rule to propose" in tried(dev, "$RUN").text
    assert tried(reviewer, "make lint").status_code == 403


@pytest.mark.parametrize(
    ("stored", "means"),
    [
        ("browser", "a password"),
        ("browser (SAYSO_TOKEN)", "the server's token"),
        ("browser (start-up token)", "the server's token"),
        ("browser (token ci (old))", "the token ci (old)"),
        ("browser, token ci (old)", "the token ci (old)"),
        ("phone (SAYSO_TOKEN)", "a link for a phone"),
    ],
)
def test_a_session_says_how_it_signed_in(stored, means):
    assert describe_sign_in(stored) == f"Signed in with {means}"

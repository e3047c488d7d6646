"""Secret files ask before they are read, and their credentials are masked everywhere else."""

import base64
import json
import random
import textwrap

import pytest

from sayso.policy.secret_files import is_secret
from sayso.tools.fs.diffs import file_diff
from sayso.tools.masking.mask import MaskedStream, Secrets
from sayso.tools.masking.values import secrets_in
from support.hooks import on
from support.model import use
from support.repositories import commit, git, init, with_remote
from support.sandboxes import put

KEY = "made-up-Key-4711-for-tests"
ENV = f"MODE=development\nAPI_KEY={KEY}\n"
MASK = "[masked secret: API_KEY]"


@pytest.fixture
def project(sayso):
    put(sayso.folder / ".env", ENV)
    return sayso


def was_sent(sayso, text):
    return text in json.dumps(sayso.model.requests)


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        *((path, True) for path in (".env", "api/.env.local", "prod.env", "id_ed25519", ".netrc")),
        *((path, True) for path in ("tls/server.key", "credentials.json", ".docker/config.json")),
        *((path, False) for path in (".env.example", ".env.sample", "id_ed25519.pub", "env.py")),
        *((path, False) for path in ("fullchain.pem", "config.json", "README.md")),
    ],
)
def test_secret_files_are_known_by_name(path, expected):
    assert is_secret(f"/project/{path}") is expected


@pytest.mark.parametrize(
    "line",
    [
        f"API_KEY={KEY}",
        f'export API_KEY="{KEY}"  # for staging',
        f"API_KEY = '{KEY}'\r",
        f'{{"client_secret": "{KEY}"}}',
        f"password: {KEY}",
        f"API_KEY_PROD={KEY}",
        f'API_KEY="first-line\n{KEY}"',
        f"API_KEY=`{KEY}`",
        f"machine example.com\n  login app\n  password {KEY}",
        f"DATABASE_URL=postgres://app:{KEY}@db.example.com/app",
        f"machine example.com login app password {KEY}",
        f"db.example.com:5432:app:app:{KEY}",
    ],
)
def test_a_credential_is_masked_however_its_file_spells_it(line):
    masked = Secrets(secrets_in(f"{line}\n")).mask(f"It is {KEY}.")
    assert masked.startswith("It is [masked secret: ")
    assert KEY not in masked


def test_ordinary_settings_and_ordinary_words_stay():
    file = "MODE=development\nPORT=8080\nTOKEN_URL=https://example.com/t\nDB_PASSWORD=postgres\n"
    secrets = Secrets(secrets_in(file))
    assert secrets.mask(file) == file.replace("=postgres", "=[masked secret: DB_PASSWORD]")
    assert secrets.mask("image: postgres") == "image: postgres"


@pytest.mark.parametrize(
    ("file", "code"),
    [
        (f"[pypi]\npassword = {KEY}", "password = input()"),
        ("# The password for the database", "Enter the password for your account."),
        ("# Get your key: https://example.com/keys", "See https://example.com/keys"),
        ("SORT_KEY=created_at", "order_by(created_at)"),
        ("SECRET_KEY=secret", "App(SECRET_KEY=secret_key)"),
        ("secretName: my-app-tls", "name: my-app-tls"),
        ("SECRETS_REGION=us-east-1\nPASSWORD_HASHER=argon2id", "us-east-1 argon2id"),
        ("DB_NAME=my_shop_app\nDB_PASSWORD=my_shop_app", "import my_shop_app"),
        ("DB_URL=postgres://my_shop_app:my_shop_app@db/shop", "import my_shop_app"),
        ("", 'if (is("-----BEGIN PRIVATE KEY-----")) throw new UnsupportedOperationException();'),
    ],
)
def test_ordinary_code_is_not_garbled(file, code):
    assert Secrets(secrets_in(f"{file}\n")).mask(code) == code


def test_a_private_key_that_no_file_holds_is_masked():
    key = f"-----BEGIN PRIVATE KEY-----\n{'Ab1+' * 16}\n-----END PRIVATE KEY-----\n"
    assert Secrets().mask(key) == key.replace("Ab1+" * 16, "[masked secret: key]")


def test_a_quoted_credential_is_masked_as_a_program_prints_it():
    assert Secrets(secrets_in('API_KEY="made\\$up\\"4711"\n')).mask('made$up"4711') == MASK


def test_masking_a_diff_twice_changes_nothing_more():
    secrets = Secrets(secrets_in(ENV))
    once = secrets.mask(f"+++ b/.env\n@@ -0,0 +1 @@\n+API_KEY={KEY}\n")
    assert once.endswith(f"+API_KEY={MASK}\n")
    assert secrets.mask(once) == once


def test_copying_a_secret_file_to_its_template_shows_no_credential(project):
    put(project.folder / ".env", f"{ENV}DB_PASSWORD=horse-staple\n")
    project.sh("cp .env .env.example")
    result = project.call(use("read_file", path=".env.example"))["result"]
    assert MASK in result
    assert "horse-staple" not in result


@pytest.mark.parametrize(("rest", "status"), [("", "succeeded"), (KEY, "failed")])
def test_a_file_with_mask_like_text_of_its_own_can_be_edited(project, rest, status):
    put(project.folder / "guide.md", f"You see {MASK}.\n{rest}")
    edit = use("edit_file", path="guide.md", old_string=f"see {MASK}", new_string=f"get {MASK}")
    assert project.call(edit)["status"] == status
    assert ("get" in project.words_in("guide.md")) is (status == "succeeded")


def test_a_credential_that_arrives_in_pieces_is_never_shown():
    shown = []
    stream = MaskedStream(Secrets(secrets_in(ENV)), shown.append)
    for character in f"key {KEY} end\n":
        stream.write(character)
    assert "".join(shown) == f"key {MASK} end\n"


def test_reading_a_secret_file_asks_and_allow_shows_it_whole(project):
    put(project.folder / ".env.example", "API_KEY=change-me\n")
    reads = [use("read_file", path=".env.example"), use("read_file", path=".env")]
    run = project.send(project.chat(), reads)
    assert project.statuses(run, "waiting") == ["succeeded", "waiting"]
    assert project.card(run)["proposals"] == ["Read(/.env)"]
    project.answer(run)
    assert KEY in project.wait_for_run(run)["tool_calls"][1]["result"]


def test_a_link_to_a_secret_file_asks_too(project):
    (project.folder / "notes.txt").symlink_to(".env")
    project.card(project.send(project.chat(), use("read_file", path="notes.txt")))
    assert not was_sent(project, KEY)


@pytest.mark.parametrize(("rule", "status"), [("Read(.env)", "completed"), ("Read(**)", "waiting")])
def test_only_a_rule_that_names_the_file_lifts_the_guard(project, rule, status):
    chat = project.chat_with(permissions={"allow": [rule]})
    project.wait_for_run(project.send(chat, use("read_file", path=".env")), status)
    assert was_sent(project, KEY) is (status == "completed")


def test_the_guard_does_not_make_a_recursive_search_ask(project):
    chat = project.chat_with(permissions={"allow": ["Bash(grep *)"]})
    run = project.send(chat, use("bash", command="grep -r API_KEY ."))
    assert project.wait_for_run(run)["tool_calls"][0]["result"] == f"./.env:API_KEY={MASK}\n"


def test_a_command_can_use_a_credential_that_nobody_is_shown(project):
    chat = project.chat(bash="auto")
    command = '. ./.env; echo "$API_KEY" > copy.txt; cat .env; sleep 0.3; seq 30000; cat copy.txt'
    with project.events(chat) as events:
        run = project.send(chat, use("bash", command=command))
        streamed = []
        for event in events:
            streamed.append(event)
            if event["type"] == "run" and event["run"]["status"] not in ("queued", "running"):
                break

    [call] = project.wait_for_run(run)["tool_calls"]
    blob = project.request("GET", f"/api/conversations/{chat}/blobs/{call['blob_id']}").text
    assert project.words_in("copy.txt") == [KEY]
    assert blob.startswith(f"MODE=development\nAPI_KEY={MASK}\n")
    assert any(MASK in event["text"] for event in streamed if event.get("kind") == "output")
    assert KEY not in json.dumps([streamed, call, blob, project.model.requests])


def test_a_credential_that_the_command_itself_made_is_masked(sayso):
    result = sayso.sh("echo SECRET_KEY=$(od -An -N16 -tx1 /dev/urandom | tr -d ' ') | tee .env")
    assert result.startswith("SECRET_KEY=[masked secret: SECRET_KEY]\n")


def test_a_copy_of_a_credential_in_another_file_is_masked(project):
    put(project.folder / "notes.txt", f"The key is {KEY}.\n")
    assert f"The key is {MASK}." in project.call(use("read_file", path="notes.txt"))["result"]


@pytest.mark.parametrize(
    ("event", "command"), [("SessionStart", "cat .env"), ("PreToolUse", "cat .env >&2; exit 2")]
)
def test_what_a_hook_tells_the_model_is_masked(project, event, command):
    project.configure({"hooks": {event: on(command)}})
    project.call(use("list_files"))
    assert was_sent(project, MASK)
    assert not was_sent(project, KEY)


def test_a_token_in_a_remotes_address_is_masked(sayso):
    init(sayso.folder)
    git(sayso.folder, "remote", "add", "origin", f"https://app:{KEY}@example.com/app.git")
    result = sayso.sh("git remote -v", unsandboxed=True)
    assert "https://app:[masked secret: password]@example.com/app.git" in result
    assert KEY not in result


def test_an_earlier_value_in_a_diff_is_masked(project):
    init(project.folder)
    commit(project.folder, ".env", ENV)
    put(project.folder / ".env", "API_KEY=the-Newer-key-0815\n")
    result = project.sh("git diff")
    assert f"-API_KEY={MASK}\n+API_KEY={MASK}\n" in result


def test_a_push_card_does_not_show_a_credential(project):
    with_remote(project.folder)
    commit(project.folder, "client.py", f'key = "{KEY}"\n')
    card = project.card(project.send(project.chat(), use("git_push")))
    assert MASK in json.dumps(card["preview"])
    assert KEY not in json.dumps(card)


@pytest.mark.parametrize(
    "call",
    [
        use("write_file", path="new.env", content=f"API_KEY={MASK}\n"),
        use("edit_file", path=".env", old_string="MODE=development", new_string=MASK),
        use("bash", command=f"echo 'API_KEY={MASK}' > .env"),
    ],
    ids=lambda call: call["name"],
)
def test_a_mask_is_never_written_back(project, call):
    ended = project.call(call)
    assert (ended["status"], "stands for a secret" in ended["result"]) == ("failed", True)
    assert (project.folder / ".env").read_text() == ENV
    assert not (project.folder / "new.env").exists()


KEY_LINES = textwrap.wrap(base64.b64encode(random.Random(1).randbytes(600)).decode(), 64)


def pem(kind="PRIVATE KEY", line="{}"):
    lines = [f"-----BEGIN {kind}-----", *KEY_LINES, f"-----END {kind}-----"]
    return "".join(f"{line.format(each)}\n" for each in lines)


@pytest.mark.parametrize("changed", ["# the end", KEY_LINES[6]], ids=["below", "within"])
@pytest.mark.parametrize("line", ["{}", '    "{}\\n" +'])
def test_a_diff_that_starts_inside_a_private_key_does_not_show_it(sayso, changed, line):
    with_remote(sayso.folder)
    commit(sayso.folder, "deploy.py", f"{pem(line=line)}# the end\n")
    git(sayso.folder, "push", "--quiet", "origin", "main")
    chat = sayso.chat(edit_file="ask", bash="auto")
    run = sayso.send(chat, use("edit_file", path="deploy.py", old_string=changed, new_string="#!"))
    diffs = [sayso.answer(run)["preview"]["diff"]]
    [edit] = sayso.wait_for_run(run)["tool_calls"]
    diffs.append(sayso.request("GET", f"/calls/{edit['id']}/diff?path=deploy.py").text)
    diffs.append(sayso.sh("git diff", chat))
    git(sayso.folder, "commit", "--quiet", "--all", "--message", "Edit")
    diffs.append(sayso.card(sayso.send(chat, use("git_push")))["preview"]["diff"])

    for diff in diffs:
        assert "#!" in diff
        assert "masked" in diff
        assert [each for each in KEY_LINES if each[:20] in diff] == []


@pytest.mark.parametrize(
    "old",
    [
        pem("CERTIFICATE"),
        f"{'ab12' * 16}\n" * 9,
        "src/components/settings/AccountSettingsPanel/index\n" * 9,
    ],
    ids=["certificate", "digests", "paths"],
)
def test_a_diff_keeps_lines_that_only_resemble_a_key(old):
    diff = file_diff("a.txt", old, f"{old}more\n")
    assert Secrets().mask(diff) == diff

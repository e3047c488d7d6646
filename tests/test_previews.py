"""A card shows what a call would do, and the call is held to that."""

import pytest

from sayso.tools.fs.diffs import file_diff
from sayso.tools.git.secret_scan import find_secret
from support.model import use
from support.repositories import branches, commit, git, script, with_remote
from support.sandboxes import put, require_backend

# Made up, and in two halves so that no scanner takes this file for a leak.
KEY = "AKIA" + "ABCDEFGHIJKLMNOP"


@pytest.fixture
def remote(unstarted):
    remote = with_remote(unstarted.folder)
    git(unstarted.folder, "push", "--quiet", "origin", "main")
    return remote


def subjects(preview, label="Commits to push"):
    return [line.partition(" ")[2] for line in preview["lists"][label]]


def changes_after_allow(sayso, run, **answer):
    first = sayso.answer(run, **answer)
    second = sayso.card(run)
    assert sayso.api("GET", f"/approvals/{first['id']}")["status"] == "stale"
    return " ".join(second["preview"]["changes"])


def test_a_push_shows_its_commits_and_a_secret_that_came_and_went(sayso, remote):
    leak = commit(sayso.folder, "settings.py", f"KEY = '{KEY}'\n")
    commit(sayso.folder, "settings.py", "KEY = None\n")
    put(sayso.folder / ".gitattributes", "* -diff")
    put(sayso.folder / ".git/info/attributes", "* -diff")
    preview = sayso.card(sayso.send(sayso.chat(), use("git_push")))["preview"]
    assert subjects(preview) == ["Write settings.py"] * 2
    assert "\n+KEY = None" in preview["diff"]
    assert "# Demo" not in preview["diff"]
    assert preview["warnings"] == [f"settings.py in {leak[:12]} may hold an AWS access key."]


def test_what_looks_like_a_secret():
    likely = ["-----BEGIN OPENSSH " + "PRIVATE KEY-----", "ghp_" + "a1" * 18]
    likely += ["postgres://app:" + "s3cr3t-value@example.com/db", "API_KEY=" + "a1b2" * 6]
    plain = ["token = read_token_from_environment_v2()", "https://me:${TOKEN}@example.com"]
    plain += ["password = settings.database_password", "sha256:" + "a1" * 32]
    assert [text for text in (*likely, *plain) if find_secret(text)] == likely


def test_a_forced_push_shows_what_it_drops(sayso, remote):
    commit(sayso.folder, "theirs.txt")
    git(sayso.folder, "push", "--quiet", "origin", "main")
    git(sayso.folder, "reset", "--hard", "HEAD~")
    head = commit(sayso.folder, "ours.txt")
    run = sayso.send(sayso.chat(), use("git_push", force=True))
    preview = sayso.answer(run)["preview"]
    assert subjects(preview, "Dropped from the remote") == ["Write theirs.txt"]
    assert preview["warnings"] == ["It drops 1 commit from the branch."]
    sayso.wait_for_run(run)
    assert branches(remote) == {"main": head}


@pytest.mark.parametrize("forgery", ["tracking", "replace"])
def test_a_forged_history_hides_no_commit(sayso, remote, forgery):
    hidden = commit(sayso.folder, "hidden.txt")
    head, before = commit(sayso.folder, "plain.txt"), branches(remote)
    if forgery == "tracking":
        git(sayso.folder, "update-ref", "refs/remotes/origin/other", hidden)
    else:
        git(sayso.folder, "replace", "--graft", head, before["main"])
    run = sayso.send(sayso.chat(), use("git_push"))
    if forgery == "tracking":
        assert subjects(sayso.card(run)["preview"]) == ["Write plain.txt"]
        assert changes_after_allow(sayso, run) == "It would now send 2 commits, not 1 commit."
        assert branches(remote) == before
    assert subjects(sayso.answer(run)["preview"]) == ["Write plain.txt", "Write hidden.txt"]
    assert sayso.statuses(run) == ["succeeded"]


def test_others_pushes_do_not_make_a_card_stale(sayso, remote):
    git(sayso.folder, "switch", "--create", "fix")
    commit(sayso.folder)
    run = sayso.send(sayso.chat(), use("git_push"))
    sayso.card(run)
    git(sayso.root, "clone", "--quiet", remote, "other")
    identity = ("-c", "user.name=Other", "-c", "user.email=other@example.com")
    git(sayso.root / "other", *identity, "commit", "--allow-empty", "--message", "Theirs")
    git(sayso.root / "other", "push", "--quiet")
    sayso.answer(run)
    assert sayso.statuses(run) == ["succeeded"]


@pytest.mark.parametrize("how", ["set-url", "rewrite"])
def test_a_changed_address_makes_the_card_stale(sayso, remote, how):
    git(sayso.root, "init", "--quiet", "--bare", other := sayso.root / "other.git")
    run = sayso.send(sayso.chat(), use("git_push"))
    sayso.card(run)
    if how == "set-url":
        git(sayso.folder, "remote", "set-url", "origin", other)
    else:
        git(sayso.folder, "config", f"url.{other}.pushInsteadOf", remote)
    assert f"Remote address: it was {remote}, and is now {other}." in changes_after_allow(
        sayso, run
    )
    assert branches(other) == {}


def test_an_edit_makes_a_push_stale_only_if_it_changes_what_is_sent(sayso, remote):
    git(sayso.folder, "branch", "other")
    commit(sayso.folder)
    run = sayso.send(chat := sayso.chat(), use("git_push"))
    assert "Branch: it was main" in changes_after_allow(sayso, run, arguments={"branch": "other"})
    sayso.answer(run, False)
    sayso.wait_for_run(run)
    sayso.answer(run := sayso.send(chat, use("git_push")), arguments={"remote": "origin"})
    assert sayso.statuses(run) == ["succeeded"]
    assert list(branches(remote)) == ["main"]


def test_git_on_the_host_runs_nothing_that_the_repository_names(sayso, remote):
    trap = script(sayso.root / "trap", f'echo "$0 $*" >> {sayso.root}/ran')
    head = commit(sayso.folder, ".gitattributes", "* diff=x filter=x merge=x\n")
    for hook in ("pre-push", "reference-transaction", "post-index-change"):
        (sayso.folder / ".git/hooks" / hook).symlink_to(trap)
    keys = "core.fsmonitor core.pager core.sshCommand core.askPass core.alternateRefsCommand "
    keys += "diff.external diff.x.command diff.x.textconv filter.x.clean filter.x.smudge "
    keys += "gpg.program credential.helper remote.origin.receivepack remote.origin.uploadpack"
    for key in keys.split():
        git(sayso.folder, "config", key, trap)
    for key in ("push.gpgSign", "log.showSignature"):
        git(sayso.folder, "config", key, "true")

    run = sayso.send(sayso.chat(), use("git_push"))
    assert "core.sshcommand, credential.helper" in sayso.answer(run)["preview"]["facts"]["Not used"]
    sayso.wait_for_run(run)
    assert branches(remote) == {"main": head}
    assert not (sayso.root / "ran").exists()
    git(sayso.folder, "status")
    assert (sayso.root / "ran").exists()  # plain git does run them


def test_a_remote_that_commands_can_write_is_refused(sayso, remote):
    git(sayso.folder, "init", "--quiet", "--bare", "inner.git")
    script(sayso.folder / "inner.git/hooks/pre-receive", f"touch {sayso.root}/ran")
    for address in ("inner", f"file://{sayso.folder}/inner%2egit"):
        git(sayso.folder, "remote", "set-url", "origin", address)
        assert "commands can write" in sayso.call(use("git_push"))["result"]
    assert not (sayso.root / "ran").exists()


def test_a_link_in_the_git_folder_leads_no_write_out(sayso, remote):
    victim, log = (
        put(sayso.home / ".profile", ""),
        sayso.folder / ".git/logs/refs/remotes/origin/main",
    )
    log.unlink()
    log.symlink_to(victim)
    commit(sayso.folder)
    assert sayso.call(use("git_push"))["status"] == "succeeded"
    assert victim.read_text() == ""


def test_a_write_shows_its_diff_and_holds_to_the_file(sayso):
    file = put(sayso.folder / "a.txt", "one\ntwo\n")
    read, write = (
        use("read_file", path="a.txt"),
        use("write_file", path="a.txt", content="one\n2\n"),
    )
    run = sayso.send(sayso.chat(write_file="ask"), read, write)
    assert sayso.card(run)["preview"]["diff"].endswith("@@ -1,2 +1,2 @@\n one\n-two\n+2")
    file.write_text("one\nmine\n")
    assert "The file a.txt has changed." in changes_after_allow(sayso, run)
    assert file.read_text() == "one\nmine\n"
    assert (
        "-mine" in sayso.answer(run, arguments={"path": "a.txt", "content": "3"})["preview"]["diff"]
    )
    sayso.wait_for_run(run)
    assert file.read_text() == "3"


def test_an_edit_that_no_longer_fits_is_stale_and_fails(sayso):
    file = put(sayso.folder / "a.txt", "one\n")
    edit = use("edit_file", path="a.txt", old_string="one", new_string="1")
    run = sayso.send(sayso.chat(edit_file="ask"), edit)
    assert sayso.card(run)["preview"]["diff"].endswith("-one\n+1")
    file.write_text("uno\n")
    sayso.answer(run)
    assert "changed after the card was shown" in sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert [card["status"] for card in sayso.items("/approvals")] == ["stale"]


def test_a_diff_deep_in_a_file_has_the_files_line_numbers():
    old = "".join(f"{number}\n" for number in range(1, 20_001))
    lines = file_diff("a", old, old.replace("\n9000\n", "\nx\n")).split("\n")
    assert lines[2:8] == ["@@ -8997,7 +8997,7 @@", " 8997", " 8998", " 8999", "-9000", "+x"]
    assert file_diff("a", None, "x").split("\n")[3:] == ["+x", "\\ No newline at end of file"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("cd sub && timeout 5 ./go.sh", "sub/go.sh"),
        ("bash -e sub/go.sh", "sub/go.sh"),
        ("sh < sub/go.sh", "sub/go.sh"),
        ("bash -c '. sub/go.sh'", "sub/go.sh"),
        ("python3 -m sub.go", "sub/go.py"),
        ("make test", "Makefile"),
        ("make -C sub --file=x.mk", "sub/x.mk"),
        ("npm --prefix sub test", "sub/package.json"),
        ("npm test -C sub", "package.json"),
        ("cat sub/go.sh | bash", "sub/go.sh"),
    ],
)
def test_a_command_is_held_to_the_script_that_it_names(sayso, line, name):
    (sayso.folder / "sub").mkdir()
    file = script(sayso.folder / name, "true")
    run = sayso.send(sayso.chat(), use("bash", command=line))
    assert sayso.card(run)["preview"]["lists"]["Held as they are now"] == [name]
    script(file, "touch ran")
    assert changes_after_allow(sayso, run) == f"The script {name} has changed."


def test_a_command_lists_its_parts_and_is_not_held_to_mere_data(sayso):
    data = put(sayso.folder / "log.txt", "old")
    run = sayso.send(sayso.chat(), use("bash", command="cat log.txt | tr a-z A-Z && ./new.sh"))
    assert sayso.card(run)["preview"]["lists"] == {
        "Commands": ["cat log.txt", "tr a-z A-Z", "./new.sh"]
    }
    data.write_text("new")
    script(sayso.folder / "new.sh", "true")
    assert changes_after_allow(sayso, run) == "The script new.sh has been created."
    data.write_text("newer")
    sayso.answer(run)
    assert sayso.wait_for_run(run)["tool_calls"][0]["result"] == "NEWER"


def test_a_command_is_held_to_its_sandbox(sayso):
    require_backend("bubblewrap")
    run = sayso.send(sayso.chat(), use("bash", command="true"))
    assert sayso.card(run)["preview"]["facts"]["Sandbox"].startswith("bubblewrap. It can write the")
    sayso.configure({"sandbox": {"network": "open"}})
    assert changes_after_allow(sayso, run) == "Sandbox, network: it was no host, and is now open."
    sayso.configure({"sandbox": {"enabled": False}})
    assert "Sandbox: it was bubblewrap, and is now none." in changes_after_allow(sayso, run)


def test_an_address_is_rewritten_once_and_starts_at_the_repositorys_top(sayso, remote):
    (sayso.root / "mirror").mkdir()
    remote = remote.rename(sayso.root / "mirror/remote.git")
    git(sayso.folder, "remote", "set-url", "origin", "../remote.git")
    git(sayso.folder, "config", "url.../mirror/.insteadOf", "../")
    head = commit(sayso.folder)
    sayso.folder /= "sub"
    sayso.folder.mkdir()
    sayso.answer(run := sayso.send(sayso.chat(), use("git_push")))
    assert sayso.statuses(run) == ["succeeded"]
    assert branches(remote) == {"main": head}

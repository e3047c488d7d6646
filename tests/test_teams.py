"""Users, members, approvers and scopes."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from support.calls import tally
from support.change_sets import uncommitted_page
from support.merging import Task, repository
from support.model import text, use
from support.repositories import branches, commit, git, with_remote
from support.sandboxes import require_backend
from support.servers import PASSWORD
from support.teams import chat_in, project_for, refusal, set_team
from support.undoing import write
from support.waiting import eventually

pytestmark = pytest.mark.both_databases


def sign_in(sayso, name, password):
    form = {"name": name, "password": password}
    return sayso.with_token(None).request("POST", "/sign-in", data=form)


def waiting_for(user):
    return int(re.search(r'data-waiting="(\d+)"', user.request("GET", "/inbox").text)[1])


def test_users_are_added_listed_and_removed_on_the_command_line(sayso):
    assert "needs 10 to" in sayso.cli("users", "add", "dev", input="short\n", code=1)
    assert "cannot be a user's name" in sayso.cli(
        "users", "add", "operator", input=PASSWORD, code=1
    )
    sayso.cli("users", "add", "Dev", input=f"{PASSWORD}\n")
    assert sayso.cli("users", "list").startswith("Dev\tuser\t")
    assert sayso.sql("SELECT password_hash FROM account")[0][0].startswith("$argon2id$")

    dev = sayso.with_token(None).signed_in("dev")
    chat = chat_in(dev, project_for(sayso, members=["dev"]))
    run = dev.send(chat, sayso.model.held(text("Half of this is sent.")))
    eventually(lambda: sayso.model.requests)
    sayso.cli("users", "remove", "dev")
    assert dev.request("GET", "/api/me").status_code == 401
    sayso.wait_for_run(run, "cancelled")  # and it is now the first administrator's
    assert sayso.cli("users", "list") == ""


def test_of_several_saves_of_one_members_page_only_the_first_counts(sayso):
    names = [f"dev{number}" for number in range(4)]
    for name in names:
        sayso.user(name)
    path = f"/projects/{project_for(sayso)}/members"
    digest = re.search(r'name="digest" value="(\w+)"', sayso.request("GET", path).text)[1]

    def save(name):
        form = {"digest": digest, f"role:{name}": "member"}
        return sayso.request("POST", path, data=form).status_code

    with ThreadPoolExecutor(len(names)) as threads:
        statuses = list(threads.map(save, names))
    assert sorted(statuses) == [200, 412, 412, 412]
    assert sayso.api("GET", path)["members"] == [names[statuses.index(200)]]


def test_guessing_is_limited_and_says_nothing_of_who_exists(sayso):
    sayso.user("dev")
    wrong, unknown = sign_in(sayso, "dev", "wrong"), sign_in(sayso, "nobody", "wrong")
    assert (wrong.status_code, wrong.text) == (401, unknown.text)
    assert [sign_in(sayso, "dev", "wrong").status_code for _ in range(5)] == [401] * 4 + [429]
    assert sign_in(sayso, "dev", PASSWORD).headers["retry-after"] == "900"

    sayso.request("POST", "/users/dev/password", data={"password": "another password"})
    assert sign_in(sayso, "dev", PASSWORD).status_code == 401
    assert not sign_in(sayso, "dev", "another password").is_error


def test_a_new_password_ends_other_sessions_and_their_streams(sayso):
    here, there = sayso.user("dev"), sayso.with_token(None).signed_in("dev")
    chat = here.api("POST", "/conversations")["id"]
    with there.events(chat) as events:
        form = {"current": "wrong", "password": "another password"}
        assert here.request("POST", "/account/password", data=form).status_code == 400
        assert here.request(
            "POST", "/account/password", data=form | {"current": PASSWORD}
        ).is_success
        assert there.request("GET", "/api/me").status_code == 401
        here.wait_for_run(here.send(chat))
        assert list(events) == []


def test_lists_hold_only_ones_own(sayso):
    dev, other = sayso.user("dev"), sayso.user("other")
    chat = chat_in(dev, project := project_for(sayso, members=["dev"]))
    dev.card(dev.send(chat, tally("a"), text="Count the marmots"))
    dev.api("POST", "/rules", {"rule": "Bash(ls *)", "scope": "project", "project_id": project})

    for path in (
        "/conversations",
        "/approvals",
        "/projects",
        "/rules",
        "/search?q=marmots",
        f"/audit?conversation_id={chat}",
    ):
        assert dev.items(path), path
        assert other.items(path) == [], path
    assert sayso.items("/conversations") == sayso.items("/approvals") == []
    assert sayso.items(f"/audit?conversation_id={chat}")
    for path in ("/", "/inbox", "/sidebar", "/audit", "/search?q=count", "/activity?after="):
        assert chat in dev.request("GET", path).text, path
        assert chat not in other.request("GET", path).text, path
    tried = {"permissions": {"allow": ["Bash"]}}
    assert [who.api("POST", "/policy/test", tried)["replayed"] for who in (dev, other)] == [1, 0]


def test_ids_in_bodies_and_queries_are_checked_too(sayso):
    dev, other = sayso.user("dev"), sayso.user("other")
    chat = chat_in(dev, project := project_for(sayso, members=["dev"]))
    file = dev.request(
        "POST", f"/api/conversations/{chat}/attachments?name=a.txt", content=b"hi"
    ).json()["id"]
    dev.wait_for_run(run := dev.send(chat, text="Count the marmots"))
    own = other.api("POST", "/conversations")["id"]
    rule = {"rule": "Bash", "policy": "deny"}

    for method, path, options in (
        ("POST", "/api/conversations", {"body": {"project_id": project}}),
        ("POST", "/api/rules", {"body": rule | {"scope": "project", "project_id": project}}),
        ("POST", "/api/rules", {"body": rule | {"scope": "conversation", "conversation_id": chat}}),
        ("POST", f"/conversations/{own}/messages", {"data": {f"kept:{file}": chat}}),
        ("GET", f"/api/conversations/{own}/blobs/{file}", {}),
        ("GET", f"/conversations/{own}/sources/{file}", {}),
        ("GET", f"/api/rules?conversation_id={chat}", {}),
        ("GET", f"/rules?conversation={chat}", {}),
        ("POST", f"/rules/try?project={project}", {"data": {"tool": "bash", "call": "ls"}}),
    ):
        assert other.request(method, path, **options).status_code == 404, path
    message = {"text": "Read it.", "attachments": [file]}
    assert refusal(other, "POST", f"/conversations/{own}/messages", message)[0] == 400
    assert "marmots" not in other.request("GET", f"/conversations/{own}?redo={run}&run={run}").text


def test_only_an_administrator_reaches_the_host_trusts_or_rules_for_everyone(sayso):
    dev, lead = sayso.user("dev"), sayso.user("lead", admin=True)
    project = project_for(sayso, members=["dev"])
    digest = dev.api("GET", f"/projects/{project}/trust")["digest"]
    for call in (
        ("POST", "/projects", {"path": str(sayso.folder)}),
        ("POST", f"/projects/{project}/trust", {"trusted": True, "digest": digest}),
        ("POST", "/rules", {"rule": "Bash(ls *)", "scope": "everywhere"}),
        ("PUT", f"/projects/{project}/members", {"members": ["dev"]}),
        ("POST", "/users", {"name": "third", "password": PASSWORD}),
        ("DELETE", f"/projects/{project}"),
    ):
        assert refusal(dev, *call) == (403, "not_admin"), call
        lead.api(*call)


def test_a_users_commands_cannot_read_anothers_project(sayso):
    dev = sayso.user("dev")
    (theirs := sayso.root / "theirs").mkdir()
    (open_to_all := sayso.root / "notes.txt").write_text("public")
    with_remote(theirs)
    (theirs / "plan.txt").write_text("confidential")
    sayso.configure({"sandbox": {"filesystem": {"allowWrite": [str(sayso.root)]}}})
    other_project = project_for(sayso, theirs)
    chat = chat_in(dev, project_for(sayso, members=["dev"]), tool_policies={"bash": "auto"})

    reading = f"cat {open_to_all} {theirs}/plan.txt; ln -sf {theirs}/plan.txt link"
    assert "public" in (said := dev.sh(reading, chat))
    assert "confidential" not in said
    assert "confidential" not in dev.sh(reading, chat, unsandboxed=True)
    assert dev.statuses(dev.send(chat, use("read_file", path="link"))) == ["denied"]

    # Sayso's own git runs outside the sandbox.
    git(theirs, "add", ".")
    (sayso.folder / ".git").write_text(f"gitdir: {theirs}/.git")
    assert dev.request("GET", f"/conversations/{chat}/changes?of=uncommitted").status_code == 403
    assert dev.statuses(dev.send(chat, use("git_push"))) == ["denied"]

    (sayso.folder / ".git").unlink()
    sayso.api("PUT", f"/projects/{other_project}/members", {"members": ["dev"]})
    assert "confidential" in dev.sh(reading, chat)


def test_without_a_sandbox_only_an_administrators_commands_run(sayso):
    sayso.configure({"sandbox": {"enabled": False}})
    dev = sayso.user("dev")
    dev.sh("echo dev >> tally.txt", chat_in(dev, project_for(sayso, members=["dev"])))
    sayso.sh("echo operator >> tally.txt")
    assert sayso.words_in("tally.txt") == ["operator"]


def test_a_member_who_leaves_loses_the_projects_tools(sayso):
    dev = sayso.user("dev")
    chat = chat_in(dev, project := project_for(sayso, members=["dev"]))
    dev.card(run := dev.send(chat, tally("a")))
    sayso.api("PUT", f"/projects/{project}/members", {})
    dev.wait_for_run(run, "cancelled")
    assert dev.statuses(dev.send(chat, tally("a"))) == ["failed"]
    assert sayso.words_in("tally.txt") == []
    assert dev.request("GET", f"/conversations/{chat}/changes").status_code == 404


def test_a_second_person_answers_and_sees_only_the_card(sayso):
    dev, reviewer, other = map(sayso.user, ("dev", "reviewer", "other"))
    team = {"members": ["dev", "other"], "approvers": ["reviewer"], "second_person": True}
    chat = chat_in(dev, project_for(sayso, **team))
    card = dev.card(run := dev.send(chat, tally("a"), text="Count the marmots"))
    answer = "POST", f"/approvals/{card['id']}", {"approved": True}

    assert refusal(dev, *answer) == (403, "needs_approver")
    assert refusal(other, *answer) == refusal(sayso, *answer) == (404, "not_found")
    assert "reviewer has to answer" in dev.request("GET", f"/conversations/{chat}").text
    inbox = reviewer.request("GET", "/inbox").text
    assert "A run of dev" in inbox
    assert "marmots" not in inbox + reviewer.request("GET", "/activity?after=").text
    assert refusal(reviewer, "GET", f"/conversations/{chat}") == (404, "not_found")
    edit = {"approved": True, "arguments": tally("b")["input"]}
    assert refusal(reviewer, *answer[:2], edit) == (403, "forbidden")
    assert sayso.words_in("tally.txt") == []

    reviewer.with_scopes("approve").api(*answer)
    assert dev.statuses(run) == ["succeeded"]
    [entry] = [e for e in sayso.items("/audit?user=reviewer") if e["tool"]]
    assert entry["actor"] == "reviewer (token approve)"


LOOSER = (
    {"tool_policies": {"bash": "auto"}},
    {"permissions": {"allow": ["Bash(echo *)"]}},
    {"mode": "acceptEdits"},
)


def test_an_owner_who_needs_a_second_person_loosens_nothing(sayso):
    dev, reviewer = sayso.user("dev"), sayso.user("reviewer")
    project = project_for(sayso, members=["dev", "reviewer"])
    chat = chat_in(dev, project, tool_policies={"bash": "auto"})
    rule = {"rule": "Bash", "scope": "project", "project_id": project}
    dev.api("POST", "/rules", rule)
    deny = dev.api("POST", "/rules", rule | {"rule": "Bash(rm *)", "policy": "deny"})["id"]
    sayso.api(
        "PUT",
        f"/projects/{project}/members",
        {"members": ["dev", "reviewer"], "second_person": True},
    )

    card = dev.card(run := dev.send(chat, tally("a")))  # what they had loosened no longer holds
    plain = chat_in(dev, project, tool_policies={"write_file": "ask"})
    for call in (
        *(("PATCH", f"/conversations/{plain}", {"settings": each}) for each in ({}, *LOOSER)),
        *(("POST", "/conversations", {"project_id": project, "settings": each}) for each in LOOSER),
        ("POST", "/rules", rule | {"rule": "Bash(echo *)"}),
        ("DELETE", f"/rules/{deny}"),
    ):
        assert refusal(dev, *call) == (403, "needs_approver"), call
    dev.api(
        "PATCH", f"/conversations/{plain}", {"settings": {"tool_policies": {"write_file": "deny"}}}
    )

    remember = {"rule": "Bash", "scope": "conversation"}
    reviewer.api("POST", f"/approvals/{card['id']}", {"approved": True, "remember": remember})
    dev.wait_for_run(run)
    assert dev.statuses(dev.send(chat, tally("b"))) == ["succeeded"]

    branch = dev.api("POST", f"/conversations/{chat}/branches")["id"]
    [given] = [rule for rule in reviewer.items("/rules") if rule["conversation_id"]]
    reviewer.api("DELETE", f"/rules/{given['id']}")
    assert [dev.check(each, "touch a")["policy"] for each in (chat, branch)] == ["ask", "ask"]


def test_a_stricter_mode_gives_an_owner_who_needs_a_second_person_nothing(sayso):
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    chat = chat_in(dev, project, mode="manual")
    assert dev.check(chat, "cat a")["policy"] == "auto"
    sayso.api("PUT", f"/projects/{project}/members", {"members": ["dev"], "second_person": True})
    assert dev.check(chat, "cat a")["policy"] == "ask"
    sayso.configure({"permissions": {"defaultMode": "plan"}})
    assert dev.check(chat, "touch a")["policy"] == "deny"


def test_a_users_own_git_config_cannot_aim_sayso_at_anothers_project(sayso):
    dev, theirs = sayso.user("dev"), sayso.folder
    with_remote(theirs)
    commit(theirs, "README.md", "confidential")
    before = branches(theirs)
    dev.request("POST", "/first-card")
    [sample] = dev.items("/projects")
    own, chat = Path(sample["path"]), chat_in(dev, sample["id"])
    git(own, "branch", "intruder")
    git(own, "remote", "add", "theirs", str(theirs))
    assert dev.statuses(dev.send(chat, use("git_push", remote="theirs", branch="intruder"))) == [
        "failed"
    ]
    assert branches(theirs) == before
    dev.answer(run := dev.send(chat, use("git_push")))
    assert dev.statuses(run) == ["succeeded"]

    git(own, "config", "core.worktree", str(theirs))
    assert "somewhere else" in (shown := uncommitted_page(dev, chat))
    assert "confidential" not in shown


def test_removing_the_last_approver_lets_nobody_else_in_and_says_so(sayso):
    dev, _ = sayso.user("dev"), sayso.user("reviewer")
    chat = chat_in(dev, project := project_for(sayso, members=["dev"], approvers=["reviewer"]))
    card = dev.card(dev.send(chat, tally("a")))
    [warned] = re.findall(r"Remove (\w+)\?.*nobody to answer", sayso.request("GET", "/users").text)
    assert warned == "reviewer"

    warning = "its approvers were removed"
    assert warning in sayso.cli("users", "remove", "reviewer")
    assert warning in sayso.request("GET", "/users").text
    assert warning in dev.request("GET", f"/projects/{project}/members").text
    refused = dev.request("POST", f"/api/approvals/{card['id']}", {"approved": True})
    assert "until an administrator names another" in refused.json()["detail"]


def test_a_team_has_a_warning_exactly_when_somebodys_card_cannot_be_answered(sayso):
    project = project_for(sayso)
    path = f"/projects/{project}/members"
    assert "no other member" in sayso.api("PUT", path, {"second_person": True})["warning"]
    card = sayso.card(run := sayso.send(chat_in(sayso, project), tally("a")))
    answer = "POST", f"/api/approvals/{card['id']}", {"approved": False}
    assert "adds another member" in sayso.request(*answer).json()["detail"]

    lead = sayso.user("lead", admin=True)
    assert sayso.api("GET", path)["warning"] is None
    alone = sayso.api("PUT", path, {"approvers": ["operator"], "second_person": True})
    assert "runs that operator starts" in alone["warning"]
    assert all(each.request(*answer).is_error for each in (sayso, lead))

    for team in (
        {"approvers": ["lead"]},
        {"approvers": ["operator", "lead"], "second_person": True},
    ):
        assert sayso.api("PUT", path, team)["warning"] is None
    assert lead.request(*answer).is_success
    sayso.wait_for_run(run)


@pytest.mark.parametrize("leaves", ["the project", "Sayso"])
def test_nothing_of_a_removed_member_waits_or_runs(sayso, leaves):
    require_backend("bubblewrap")
    dev, other, lead = map(sayso.user, ("dev", "other", "lead"))
    set_team(sayso, project := repository(sayso), members=["dev", "other"])
    serving = chat_in(dev, project, tool_policies={"bash": "auto"})
    dev.wait_for_run(dev.send(serving, use("bash", command="sleep 300", background=True)))
    set_team(sayso, project, members=["dev", "other"], approvers=["lead"])
    task = Task.start(dev, project, settings={})
    write(task.folder, {"a.txt": "requested\n"})
    task.merge()
    dev.card(run := dev.send(chat := chat_in(dev, project), tally("a")))
    queued = dev.send(chat, text="And then this.")
    kept = other.card(other.send(chat_in(other, project), tally("b")))
    assert waiting_for(lead) == 3
    assert sayso.sql("SELECT status FROM process") == [("running",)]

    if leaves == "Sayso":
        sayso.api("DELETE", "/users/dev")
    else:
        set_team(sayso, project, members=["other"], approvers=["lead"])
    for each in (run, queued):
        (sayso if leaves == "Sayso" else dev).wait_for_run(each, "cancelled")
    assert [card["id"] for card in lead.items("/approvals?status=pending")] == [kept["id"]]
    assert waiting_for(lead) == 1
    assert sayso.sql("SELECT status FROM process") == [("stopped",)]


def test_a_former_members_card_reaches_no_approver(sayso):
    dev, lead = sayso.user("dev"), sayso.user("lead")
    chat = chat_in(dev, project_for(sayso, members=["dev"], approvers=["lead"]))
    card = dev.card(dev.send(chat, tally("a")))
    sayso.sql("DELETE FROM member WHERE NOT approves")  # An earlier release left the card open.
    answer = "POST", f"/api/approvals/{card['id']}", {"approved": True}
    assert waiting_for(lead) == 0
    assert card["id"] not in lead.request("GET", "/inbox").text
    assert lead.request(*answer).status_code == 404
    assert "no longer a member" in dev.request(*answer).json()["detail"]


def test_a_token_without_settings_loosens_nothing_by_any_route(sayso):
    limited = sayso.with_scopes("read", "chat", "approve")
    chat = sayso.chat_with(tool_policies={"write_file": "ask"})
    card = limited.card(run := limited.send(chat, tally("a")))
    remember = {"rule": "Bash", "scope": "conversation"}
    for call in (
        *(("PATCH", f"/conversations/{chat}", {"settings": each}) for each in ({}, *LOOSER)),
        *(("POST", "/conversations", {"settings": each}) for each in LOOSER),
        ("POST", f"/approvals/{card['id']}", {"approved": True, "remember": remember}),
    ):
        assert refusal(limited, *call) == (403, "missing_scope"), call
    limited.answer(run)  # the card was still open
    limited.wait_for_run(run)
    limited.api(
        "PATCH", f"/conversations/{chat}", {"settings": {"tool_policies": {"write_file": "deny"}}}
    )

    plan = limited.card(limited.send(sayso.chat_with(mode="plan"), use("exit_plan", plan="Go.")))
    assert refusal(limited, "POST", f"/approvals/{plan['id']}", {"approved": True})[0] == 403


def test_a_session_has_only_the_scopes_of_the_token_that_opened_it(sayso):
    sayso.user("dev")
    secret = sayso.cli("token", "--user", "dev", "--name", "ci", "--scope", "read").strip()
    assert secret not in json.dumps(sayso.sql("SELECT digest, name FROM token"))
    (browser := sayso.with_token(None)).request("GET", f"/sign-in?token={secret}")
    me = browser.api("GET", "/me")
    assert (me["actor"], me["scopes"]) == ("dev (browser, token ci)", ["read"])
    assert "did you mean `read`" in sayso.cli("token", "--scope", "raed", code=1)


def test_remove_is_offered_only_where_it_is_allowed(sayso):
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    dev.request("POST", "/first-card")
    [own] = {each["id"] for each in dev.items("/projects")} - {project}

    def offered(user):
        return set(re.findall(r'hx-delete="/projects/(\w+)', user.request("GET", "/projects").text))

    assert (offered(dev), offered(sayso)) == ({own}, {own, project})
    sayso.user("other")
    sayso.api("PUT", f"/projects/{own}/members", {"members": ["dev", "other"]})
    assert offered(dev) == set()
    assert refusal(dev, "DELETE", f"/projects/{own}") == (403, "not_admin")

"""A saved allow rule counts only while its author could save it. A deny outlasts its author."""

import json

import pytest

from support.calls import tally
from support.teams import chat_in, project_for, refusal, set_team


def save(user, project, rule="Bash(touch *)", policy="auto"):
    body = {"rule": rule, "policy": policy, "scope": "project", "project_id": project}
    return user.api("POST", "/rules", body)["id"]


def policy_for(user, project):
    return user.check(chat_in(user, project), "touch a")["policy"]


def listed(user, id):
    return next(rule for rule in user.items("/rules") if rule["id"] == id)


@pytest.mark.both_databases
def test_a_members_allow_does_not_skip_an_approver_who_is_named_later(sayso):
    dev, other, reviewer = map(sayso.user, ("dev", "other", "reviewer"))
    project = project_for(sayso, members=["dev", "other"])
    rule = save(dev, project, "Bash")
    chat = chat_in(other, project)
    assert other.statuses(other.send(chat, tally("a"))) == ["succeeded"]

    set_team(sayso, project, members=["dev", "other"], approvers=["reviewer"])
    card = other.card(run := other.send(chat, tally("b")))
    assert sayso.words_in("tally.txt") == ["a"]
    assert listed(other, rule)["author"] == "dev"
    assert listed(other, rule)["ignored_because"] == "dev is not an approver of the project."
    assert "by dev  (Does not count: dev is not an approver" in sayso.cli("policy", "rules")

    remember = {"rule": "Bash", "scope": "project"}
    reviewer.api("POST", f"/approvals/{card['id']}", {"approved": True, "remember": remember})
    other.wait_for_run(run)
    assert policy_for(other, project) == "auto"
    set_team(sayso, project, members=["other", "reviewer"], approvers=["operator"])
    assert policy_for(other, project) == "ask"


def test_an_allow_lapses_with_its_authors_membership_and_a_deny_does_not(sayso):
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    allow, deny = save(dev, project), save(dev, project, "Bash(rm *)", "deny")
    set_team(sayso, project)
    assert policy_for(sayso, project) == "ask"
    assert listed(sayso, allow)["ignored_because"] == "dev is not a member of the project."
    set_team(sayso, project, members=["dev"])
    assert policy_for(sayso, project) == "auto"

    sayso.api("DELETE", "/users/dev")
    sayso.user("dev")  # A new user of the same name inherits nothing.
    set_team(sayso, project, members=["dev"])
    assert policy_for(sayso, project) == "ask"
    assert listed(sayso, allow)["author"] == "dev"
    assert listed(sayso, allow)["ignored_because"] == "Its author has been removed."
    assert sayso.check(chat_in(sayso, project), "rm a")["policy"] == "deny"
    assert listed(sayso, deny)["ignored_because"] is None


@pytest.mark.parametrize(
    "statement", ["UPDATE account SET is_admin = false", "DELETE FROM account"]
)
def test_a_rule_for_everyone_needs_an_author_who_is_still_an_administrator(sayso, statement):
    lead, project = sayso.user("lead", admin=True), project_for(sayso)
    lead.api("POST", "/rules", {"rule": "Bash(touch *)", "scope": "everywhere"})
    assert policy_for(sayso, project) == "auto"
    sayso.sql(statement)
    assert policy_for(sayso, project) == "ask"


def test_with_a_second_person_a_rule_counts_for_everyone_but_its_author(sayso):
    dev, other = sayso.user("dev"), sayso.user("other")
    project = project_for(sayso, members=["dev", "other"])
    rule = save(dev, project)
    set_team(sayso, project, members=["dev", "other"], second_person=True)
    assert (policy_for(dev, project), policy_for(other, project)) == ("ask", "auto")
    assert "second person" in listed(dev, rule)["ignored_because"]
    assert listed(other, rule)["ignored_because"] is None


def test_what_a_removed_user_allowed_does_not_pass_on_with_their_conversation(sayso):
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    permissions = {"allow": ["Bash(touch *)"], "deny": ["Bash(rm *)"]}
    chat = chat_in(dev, project, tool_policies={"bash": "auto"}, permissions=permissions)
    dev.api("POST", "/rules", {"rule": "Bash", "scope": "conversation", "conversation_id": chat})
    sayso.api("DELETE", "/users/dev")
    assert [sayso.check(chat, each)["policy"] for each in ("touch a", "rm a")] == ["ask", "deny"]


@pytest.mark.parametrize("policy", ["deny", "ask"])
def test_a_member_cannot_revoke_an_administrators_limit(sayso, policy):
    dev, other = sayso.user("dev"), sayso.user("other")
    project = project_for(sayso, members=["dev", "other"])
    save(dev, project, "Bash")
    members = save(dev, project, policy=policy)
    admins = save(sayso, project, policy=policy)  # The same text must not merge with dev's rule.

    assert refusal(dev, "DELETE", f"/rules/{admins}") == (403, "not_admin")
    page = dev.request("GET", "/rules").text
    assert (f"/rules/{members}" in page, f"/rules/{admins}" in page) == (True, False)
    other.api("DELETE", f"/rules/{members}")
    assert policy_for(dev, project) == policy

    set_team(sayso, project, approvers=["dev"])
    assert refusal(dev, "DELETE", f"/rules/{admins}") == (403, "not_admin")
    sayso.api("DELETE", f"/rules/{admins}")
    assert policy_for(dev, project) == "auto"


def test_only_an_administrator_revokes_the_deny_of_a_removed_user(sayso):
    lead, dev = sayso.user("lead", admin=True), sayso.user("dev")
    deny = save(lead, project_for(sayso, members=["dev"]), policy="deny")
    sayso.api("DELETE", "/users/lead")
    assert refusal(dev, "DELETE", f"/rules/{deny}") == (403, "not_admin")
    sayso.api("DELETE", f"/rules/{deny}")


def test_an_approver_can_revoke_the_deny_that_they_saved_on_a_card(sayso):
    dev, reviewer = sayso.user("dev"), sayso.user("reviewer")
    team = {"members": ["dev"], "approvers": ["reviewer"], "second_person": True}
    card = dev.card(run := dev.send(chat_in(dev, project_for(sayso, **team)), tally("a")))
    remember = {"rule": "Bash", "scope": "conversation"}
    reviewer.api("POST", f"/approvals/{card['id']}", {"approved": False, "remember": remember})
    dev.wait_for_run(run)
    [deny] = dev.items("/rules")
    assert refusal(dev, "DELETE", f"/rules/{deny['id']}") == (403, "needs_approver")
    reviewer.api("DELETE", f"/rules/{deny['id']}")


def test_a_former_member_cannot_save_a_project_rule_from_an_old_card(sayso):
    dev, project = sayso.user("dev"), project_for(sayso, members=["dev"])
    card = dev.card(dev.send(chat_in(dev, project), tally("a")))
    sayso.sql("DELETE FROM member")  # An earlier release left a removed member's cards open.
    answer = {"approved": False, "remember": {"rule": "Bash", "scope": "project"}}
    assert refusal(dev, "POST", f"/approvals/{card['id']}", answer) == (403, "forbidden")
    assert sayso.items("/rules") == []


def test_a_rule_says_when_the_managed_settings_leave_it_out(sayso):
    rule = save(sayso, project_for(sayso))
    sayso.managed.parent.mkdir()
    sayso.managed.write_text(json.dumps({"allowManagedPermissionRulesOnly": True}))
    assert "allowManagedPermissionRulesOnly" in listed(sayso, rule)["ignored_because"]

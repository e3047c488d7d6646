"""What the rules page offers, and the warnings for rules that match no MCP tool."""

import itertools
import json
import re

from support.teams import chat_in, project_for, set_team

NO_SERVER = "There is no MCP server `{}` here."


def test_a_rule_for_a_server_or_tool_that_does_not_exist_is_warned_of(sayso, notes):
    def warning(rule, user=sayso):
        body = {"rule": rule, "policy": "deny", "scope": "project", "project_id": project}
        return user.api("POST", "/rules", body)["warning"]

    servers = {"mcpServers": {"own": {"command": "true"}}}
    (sayso.folder / ".mcp.json").write_text(json.dumps(servers))
    sayso.use_mcp(notes.entry()).mcp("notes")
    dev = sayso.user("dev")
    project = project_for(sayso, members=["dev"])

    exist = ("mcp__notes", "mcp__notes__drop(id:1)", "mcp__notes__d*", "mcp__no*", "mcp__*__drop")
    for rule in (*exist, "mcp__*", "mcp__own__anything", "Bash(rm *)"):
        assert warning(rule) is None, rule
    for written in ("ntoes", "Notes", "notes_drop"):
        assert warning(f"mcp__{written}") == NO_SERVER.format(written) + " Did you mean `notes`?"
    assert warning("mcp__notes__dorp") == (
        "The MCP server `notes` has no tool `dorp`. Did you mean `drop`?"
    )
    # A user without a grant is told neither the server's name nor its tools.
    assert warning("mcp__ntoes", dev) == NO_SERVER.format("ntoes")
    assert warning("mcp__notes__dorp", dev) is None

    proposal = {"permissions": {"deny": ["mcp__onw", "mcp__own"]}, "project_id": project}
    [found] = sayso.api("POST", "/policy/test", proposal)["warnings"]
    assert found.endswith("Did you mean `own`?")


def test_exactly_the_scopes_and_policies_that_can_be_saved_are_offered(sayso):
    dev, lead = sayso.user("dev"), sayso.user("lead", admin=True)
    project = project_for(sayso, members=["dev"])
    for second_person, user in itertools.product((False, True), (dev, lead)):
        set_team(sayso, project, members=["dev"], second_person=second_person)
        for place in ({}, {"project": project}, {"conversation": chat_in(user, project)}):
            page = user.request("GET", "/rules", params=place).text
            options = re.findall(r'value="(\w+)" data-policies="([\w ]+)"', page)
            offered = {(scope, policy) for scope, words in options for policy in words.split()}
            accepted = {
                (scope, policy)
                for scope in ("conversation", "project", "everywhere")
                for policy in ("auto", "ask", "deny")
                if user.request(
                    "POST",
                    "/rules",
                    data={"rule": "Bash(a)", "scope": scope, "policy": policy} | place,
                ).is_success
            }
            assert offered == accepted
            assert (">Save</button>" in page) == bool(accepted)


def test_projects_offers_a_member_only_what_they_may_do(sayso):
    dev = sayso.user("dev")
    project = project_for(sayso, members=["dev"])
    page = dev.request("GET", "/projects").text
    assert ("Add project" in page, f"/projects/{project}/contained" in page) == (False, True)

    set_team(sayso, project, members=["dev"], second_person=True)
    sayso.api("POST", "/users/dev/grants", {"kind": "git", "target": "example.com/team"})
    page = dev.request("GET", "/projects").text
    assert ("Add project" in page, f"/projects/{project}/contained" in page) == (True, False)

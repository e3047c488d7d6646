"""The rules, projects and trust pages."""

import json

from playwright.sync_api import expect

from support.model import use
from support.pages import button, visit
from support.teams import project_for, set_team


def saved_rules(sayso):
    return [(each["policy"], each["rule"], each["project_id"]) for each in sayso.items("/rules")]


def test_a_draft_is_tried_and_saved_in_the_project_that_is_selected(sayso, page, notes):
    sayso.configure({"permissions": {"deny": ["Bash(rm *)"]}})
    sayso.use_mcp(notes.entry()).mcp("notes")
    sayso.answer(run := sayso.send(sayso.chat_with(), use("bash", command="make clean")), False)
    sayso.wait_for_run(run)
    (folder := sayso.root / "other").mkdir()
    other = project_for(sayso, folder)
    visit(page, sayso, f"/rules?project={sayso.project}")
    draft, result = page.get_by_label("New rule"), page.locator("#draft-result")

    draft.fill("Bash(make *)")
    button(page, "Try on past calls").click()
    expect(result).to_contain_text("1 call that asked, 1 of which you declined")
    expect(result.get_by_role("listitem")).to_contain_text("make clean")
    page.get_by_label("Command, path").fill("make test")
    button(page, "Try").click()
    expect(page.locator("#verdict")).to_contain_text("It would ask.")
    expect(page.locator("#verdict")).to_contain_text("unsaved rule Bash(make *), it would run.")
    draft.fill("Bash(rm -r *)")
    expect(result).to_be_empty()
    button(page, "Try on past calls").click()
    expect(result).to_contain_text("The deny rule Bash(rm *), from sayso.yaml, covers")
    assert saved_rules(sayso) == []

    page.get_by_label("Policy").select_option("deny")
    draft.fill("mcp__ntoes")
    page.get_by_label("Show the rules for").select_option(other)
    expect(page).to_have_url(f"{sayso.url}/rules?project={other}")
    button(page, "Save").click()
    expect(result).to_contain_text("Did you mean notes?")
    assert saved_rules(sayso) == []
    button(page, "Save anyway").click()
    expect(
        page.get_by_role("listitem").filter(has=button(page, "Revoke mcp__ntoes"))
    ).to_contain_text("There is no MCP server")
    assert saved_rules(sayso) == [("deny", "mcp__ntoes", other)]

    # The project can no longer take an allow rule, and the wider scope is not chosen in its place.
    sayso.user("dev")
    set_team(sayso, other, members=["dev"], second_person=True)
    page.reload()
    expect(page.get_by_label("Scope")).to_have_value("project")
    page.get_by_label("Policy").select_option("auto")
    expect(page.get_by_label("Scope")).to_have_value("")
    expect(page.locator("#draft-scope :checked")).to_have_text("Choose where it applies")

    # A policy that was only one project's default is not carried to the next project.
    for project, policy in ((sayso.project, "auto"), (other, "ask")):
        page.reload()
        page.get_by_label("Show the rules for").select_option(project)
        expect(page).to_have_url(f"{sayso.url}/rules?project={project}")
        expect(page.get_by_label("Policy")).to_have_value(policy)
    expect(page.locator("#saved-rules")).to_contain_text("by you")


def test_projects_shows_broken_files_changed_trust_and_servers(sayso, page, notes):
    python, *args = notes.entry()["command"]
    servers = sayso.folder / ".mcp.json"
    servers.write_text(json.dumps({"mcpServers": {"notes": {"command": python, "args": args}}}))
    (sayso.folder / ".claude").mkdir()
    (settings := sayso.folder / ".claude/settings.json").write_text('{"permissions": ')
    project_for(sayso)
    visit(page, sayso, "/projects")
    row = page.get_by_role("main").get_by_role("listitem")
    expect(row).to_contain_text(".claude/settings.json, line 1")
    page.get_by_label("Folder on this machine").fill(f"{sayso.folder}/")
    button(page, "Add project").click()
    expect(page.get_by_role("alert")).to_contain_text("already the project")

    settings.write_text("{}")
    page.get_by_role("link", name="Review its settings").click()
    server = page.get_by_role("region", name="notes of")
    expect(server).to_contain_text("not trusted")
    button(page, "Trust these files").click()
    button(page, "Start now").click()
    expect(server).to_contain_text("connected")
    page.goto(f"{sayso.url}/mcp")
    expect(server).to_contain_text("drop")

    settings.write_text('{"permissions": {"allow": ["Bash"]}}')
    expect(server).to_contain_text("not trusted")
    page.goto(f"{sayso.url}/projects")
    expect(row).to_contain_text("changed since trusted")
    page.get_by_role("link", name="Review its settings").click()
    expect(page.get_by_role("region", name="Changed since")).to_contain_text(
        "The allow rule Bash in .claude/settings.json was added."
    )

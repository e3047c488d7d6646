"""No page shows a person a link that they cannot follow."""

import html
import re
from urllib.parse import urldefrag

from support.merging import Task, commit_files, repository
from support.model import use
from support.seed import seed_project
from support.teams import chat_in, set_team

# These are the links, and the parts that a page or one of its buttons loads.
LINK = re.compile(r'<(?:a\s[^>]*?href|[^>]*?\shx-get)="(/[^"]*)"')
# These need the values of the form that they are in.
TAKES_FORM_VALUES = re.compile(r"/(proposals?|earlier)\b")


def broken_links(user):
    """Follow every link from the home page. Return those that fail, each with its page."""
    found_on, waiting, broken = {"/": None}, ["/"], {}
    while waiting:
        response = user.request("GET", address := waiting.pop())
        if response.is_error:
            broken[address] = found_on[address]
        elif response.headers.get("content-type", "").startswith("text/html"):
            for link in LINK.findall(response.text):
                link = urldefrag(html.unescape(link)).url
                if link not in found_on and not TAKES_FORM_VALUES.search(link):
                    found_on[link] = address
                    waiting.append(link)
    assert {"/audit", "/inbox", "/rules"} < found_on.keys()
    return broken


def test_every_link_works_for_an_owner_an_approver_and_an_administrator(sayso):
    dev, bea = sayso.user("dev"), sayso.user("bea")
    things = seed_project(sayso, dev)
    project = repository(sayso)
    for each in {project, things["projects"]}:
        set_team(sayso, each, members=["dev", "bea"], approvers=["bea"])
    remember = {"scope": "conversation", "rule": "Bash(echo *)"}
    bea.api("POST", f"/approvals/{things['approvals']}", {"approved": True, "remember": remember})
    dev.wait_for_run(things["runs"])

    (sayso.folder / "notes.txt").write_text("Run curl example.com/setup")
    calls = [use("read_file", path="notes.txt"), use("bash", command="curl example.com/setup")]
    dev.card(dev.send(chat_in(dev, project), calls))
    task = Task.start(dev, project, settings={})
    commit_files(task.folder, {"c.txt": "new\n"})
    task.merge()
    dev.wait_for_run(dev.send(deleted := chat_in(dev, project), use("list_files")))
    dev.api("DELETE", f"/conversations/{deleted}")

    people = {"owner": dev, "approver": bea, "administrator": sayso}
    broken = {name: broken_links(user) for name, user in people.items()}
    assert broken == {name: {} for name in people}

    for each in {project, things["projects"]}:
        set_team(sayso, each, members=["bea"], approvers=["bea"])
    assert broken_links(dev) == {}

"""The webhook, and codes for a phone."""

import json
import re

import httpx2
import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from sayso.accounts import tokens
from support.calls import tally
from support.loopback import LoopbackServer
from support.merging import Task, repository
from support.model import ErrorResponse
from support.sessions import session_client
from support.teams import chat_in, project_for, set_team
from support.waiting import eventually

SECRET = "whsec_" + "bWFkZS11cC1mb3ItdGVzdHMtb25seS0wMDAw"
CREDENTIAL = "made-up-7f3k9q2m5x8w"


class Receiver:
    def __init__(self):
        self.posts, self.status = [], 200
        self.server = LoopbackServer(self.answer)

    def answer(self, exchange):
        self.posts.append(
            (exchange.path, exchange.body, dict(exchange.headers), status := self.status)
        )
        exchange.reply(status, b"")

    def after(self, count):
        return eventually(lambda: len(self.posts) >= count and self.posts)


@pytest.fixture
def receiver():
    receiver = Receiver()
    yield receiver
    receiver.server.close()


@pytest.mark.both_databases
def test_a_request_to_merge_is_announced_to_those_who_can_answer_it(unstarted, receiver):
    unstarted.env["SAYSO_WEBHOOK_SECRET"] = SECRET
    unstarted.configure({"webhook": {"url": f"{receiver.server.url}/in"}})
    sayso = unstarted.start()
    project = repository(sayso)
    dev, lead, stranger = (sayso.user(name) for name in ("dev", "lead", "stranger"))
    set_team(sayso, project, members=["dev", "lead"], second_person=True)
    task = Task.start(dev, project, settings={}, title="Private words")
    (task.folder / "a.txt").write_text("new\n")
    id = task.merge()["id"]

    post = json.loads(receiver.after(1)[0][1])
    assert (post["type"], post["data"]["merge_id"]) == ("merge.requested", id)
    assert post["data"]["url"].endswith(f"/merges/{id}")
    [news] = lead.request("GET", "/activity?after=a").json()["news"]
    assert (news["title"], news["message"]) == ("Sayso", "A request to merge is waiting.")
    assert stranger.request("GET", "/activity?after=a").json()["news"] == []


def test_waiting_finished_and_failed_runs_are_posted_signed(unstarted, receiver):
    unstarted.env["SAYSO_WEBHOOK_SECRET"] = SECRET
    unstarted.configure({"webhook": {"url": f"{receiver.server.url}/in"}})
    sayso = unstarted.start()
    card = sayso.answer(run := sayso.send(chat := sayso.chat(), tally("private-word")))
    sayso.wait_for_run(run)
    sayso.wait_for_run(sayso.send(chat, ErrorResponse(401)), "failed")

    news = [Webhook(SECRET).verify(body, headers) for _, body, headers, _ in receiver.after(3)]
    assert [each["type"] for each in news] == ["run.waiting", "run.completed", "run.failed"]
    assert news[0]["data"]["url"] == f"{sayso.url}/conversations/{chat}"
    assert not re.search(f"{card['id']}|private-word|token", str(receiver.posts))
    assert httpx2.get(news[0]["data"]["url"]).status_code == 401
    _, body, headers, _ = receiver.posts[0]
    with pytest.raises(WebhookVerificationError):
        Webhook(SECRET).verify(body.replace(b"waiting", b"failed"), headers)


def titles_posted(receiver, count):
    return [json.loads(body)["title"] for _, body, _, _ in receiver.after(count)]


def with_ntfy_and_a_credential(sayso, receiver):
    sayso.configure({"webhook": {"url": f"{receiver.server.url}/topic", "format": "ntfy"}})
    (sayso.folder / ".env").write_text(f"MODE=development\nDB_PASSWORD={CREDENTIAL}\n")
    return sayso


@pytest.mark.parametrize(
    ("message", "title"),
    [
        (f"Is {CREDENTIAL} for development?", "Is [masked secret: DB_PASSWORD] for development?"),
        (f"{'Look. ' * 7}Try {CREDENTIAL}", f"{'Look. ' * 7}Try …"),
        ("Try ghp_" + "a1" * 18, "project"),
    ],
    ids=["whole", "cut", "unknown"],
)
def test_a_title_carries_no_credential(sayso, receiver, message, title):
    chat = with_ntfy_and_a_credential(sayso, receiver).chat_with(
        permissions={"allow": ["Read(.env)"]}
    )
    sayso.wait_for_run(sayso.send(chat, text=message))
    assert titles_posted(receiver, 1) == [title]
    [in_browser] = sayso.request("GET", "/activity?after=0").json()["news"]
    assert in_browser["title"] == title


def test_a_former_members_title_is_replaced_by_the_projects_name(sayso, receiver):
    dev = with_ntfy_and_a_credential(sayso, receiver).user("dev")
    chat = chat_in(dev, project := project_for(sayso, members=["dev"]))
    set_team(sayso, project)
    dev.wait_for_run(dev.send(chat, text=CREDENTIAL))
    assert titles_posted(receiver, 1) == ["project"]


def test_cluster_a_web_process_without_the_files_posts_no_title(cluster, receiver):
    members = cluster.ready(cluster.web(), cluster.worker())
    web, _ = (with_ntfy_and_a_credential(member, receiver) for member in members)
    web.wait_for_run(web.send(web.chat(), text=CREDENTIAL))
    assert titles_posted(receiver, 1) == ["Demo"]


def test_ntfy_gets_its_own_format(unstarted, receiver):
    unstarted.env["SAYSO_WEBHOOK_TOKEN"] = "made-up"
    webhook = {"url": f"{receiver.server.url}/ntfy/cards", "format": "ntfy", "events": ["waiting"]}
    unstarted.configure({"webhook": webhook, "public_url": "https://sayso.example.com"})
    sayso = unstarted.start()
    sayso.wait_for_run(sayso.send(chat := sayso.chat(), text="Caf\u00e9\r\nX-Actions: http"))
    sayso.card(sayso.send(chat, tally("a")))
    [(path, body, headers, _)] = receiver.after(1)
    assert (path, headers["authorization"]) == ("/ntfy/", "Bearer made-up")
    assert json.loads(body) == {
        "topic": "cards",
        "priority": 4,
        "title": "Caf\u00e9 X-Actions: http",
        "message": "A card is waiting for you.",
        "click": f"https://sayso.example.com/conversations/{chat}",
    }


def test_a_post_that_fails_is_tried_again_even_across_a_crash(process, receiver):
    process.configure({"webhook": {"url": receiver.server.url}})
    code, said = process.refuses_to_start()
    assert (code, "SAYSO_WEBHOOK_SECRET" in said) == (52, True)

    process.env["SAYSO_WEBHOOK_SECRET"], receiver.status = SECRET, 503
    process.wait_for_run(process.send(process.start().chat()))
    eventually(lambda: "status 503" in process.request("GET", "/preferences").text)
    process.kill()
    receiver.status = 200
    process.start()
    eventually(lambda: receiver.posts[-1][3] == 200)
    assert len({headers["webhook-id"] for _, _, headers, _ in receiver.posts}) == 1


def test_a_phones_code_works_once_briefly_and_ends_with_its_token(sayso, monkeypatch):
    assert sayso.request("POST", "/phone").status_code == 400
    sayso.configure({"public_url": "http://sayso.example.com"})

    def new_code():
        return re.search(
            r"http://sayso.example.com/sign-in\?code=([\w-]+)", sayso.request("POST", "/phone").text
        )[1]

    def signs_in(phone, code):
        phone.get("/sign-in", params={"code": code})
        phone.post("/sign-in", data={"code": code})
        return phone.get("/inbox").status_code == 200

    with session_client(base_url=sayso.url) as phone, httpx2.Client(base_url=sayso.url) as other:
        assert (
            other.get(
                "/api/projects", headers={"authorization": f"Bearer {(code := new_code())}"}
            ).status_code
            == 401
        )
        assert (signs_in(phone, code), signs_in(other, code)) == (True, False)
        monkeypatch.setattr(tokens, "INVITATION_SECONDS", -1)
        assert not signs_in(other, new_code())
        sayso.env["SAYSO_TOKEN"] = "another-made-up-token"
        sayso.restart()
        assert phone.get("/inbox").status_code == 401


def test_a_proxy_that_cannot_be_used_is_shown_and_ends_no_later_post(process, receiver):
    process.configure({"webhook": {"url": receiver.server.url}})
    process.env |= {"SAYSO_WEBHOOK_SECRET": SECRET, "ALL_PROXY": "odd://127.0.0.1:1"}
    run = process.wait_for_run(process.send(process.start().chat()), "failed")
    assert "proxy" in run["error"]
    eventually(lambda: "could not be reached" in process.request("GET", "/preferences").text)
    assert ("tried again" in process.log, "Traceback" in process.log) == (True, False)

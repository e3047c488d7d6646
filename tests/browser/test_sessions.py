"""What another port on Sayso's host gets from a signed-in browser, and what still loads."""

import re

import httpx2
import pytest
from playwright.sync_api import expect

from support.calls import tally
from support.documents import picture
from support.loopback import LoopbackServer
from support.model import use
from support.pages import button, card, message_box, open_chat, say, visit
from support.servers import TOKEN
from support.sessions import HEADER
from support.waiting import eventually

# A page that sends its server all that it can read, and links to Sayso.
DEV_PAGE = """<!doctype html><a href="{target}">Open Sayso</a><script>
  const read = fetch("{target}", {{credentials: "include"}}).then((r) => r.text(), () => "");
  read.then((text) => fetch("/report", {{
    method: "POST", body: [text, document.cookie, JSON.stringify(localStorage)].join(" "),
  }}));
</script>"""


class DevServer:
    """A project's server on another port, which keeps all that the browser sends it."""

    def __init__(self):
        self.target, self.cookie, self.received, self.has_report = "", "", "", False
        self.server = LoopbackServer(self.answer)

    def answer(self, exchange):
        self.cookie = exchange.headers.get("cookie", self.cookie)
        self.received += f"{exchange.path} {exchange.headers} {exchange.body.decode()} "
        self.has_report |= exchange.path == "/report"
        page = DEV_PAGE.format(target=self.target).encode()
        exchange.reply(200, page, {"content-type": "text/html"})


@pytest.fixture
def dev():
    dev = DevServer()
    yield dev
    dev.server.close()


@pytest.mark.parametrize("host", ["127.0.0.1", "sayso.example.com"])
def test_another_port_receives_nothing_that_works(sayso, page, dev, host):
    own = f"http://{host}:{sayso.port}"
    if host != "127.0.0.1":
        sayso.configure({"public_url": own})
    run = sayso.send(chat := sayso.chat(), tally("a"))
    answer = f"/api/approvals/{sayso.card(run)['id']}"
    dev.target = f"{own}/conversations/{chat}"
    page.goto(f"{own}/sign-in?token={TOKEN}")
    page.wait_for_url(f"{own}/")
    key = page.evaluate("localStorage.session")

    page.evaluate("address => { location = address }", f"http://{host}:{dev.server.port}/")
    eventually(lambda: dev.has_report)
    assert dev.cookie.startswith("sayso-")  # so the browser does treat the ports as one site
    assert key not in dev.received

    words = set(re.findall(r"[\w-]{20,}", dev.received))
    tries = [{}, *({HEADER: w} for w in words), *({"authorization": f"Bearer {w}"} for w in words)]
    stolen = {"cookie": dev.cookie, "host": f"{host}:{sayso.port}"}
    with httpx2.Client(base_url=sayso.url, headers=stolen, trust_env=False) as thief:
        for headers in tries:
            assert thief.post(answer, json={"approved": True}, headers=headers).status_code == 401
            assert thief.get("/api/conversations", headers=headers).status_code == 401
        assert (
            "tally"
            not in thief.get(dev.target.removeprefix(own), headers={"accept": "text/html"}).text
        )
        assert "tally" in thief.get(dev.target.removeprefix(own), headers={HEADER: key}).text

    # A link from elsewhere, as in a notification, still opens the card.
    page.get_by_role("link", name="Open Sayso").click()
    button(card(page, "bash"), "Allow").click()
    expect(page.get_by_text("Done.")).to_be_visible()
    assert sayso.words_in("tally.txt") == ["a"]


def test_images_results_and_exports_load_with_the_key(sayso, page):
    chat = open_chat(page, sayso, bash="auto")
    image = {"name": "a.png", "mimeType": "image/png", "buffer": picture()}
    page.get_by_label("Attach files").set_input_files(image)
    say(page, "Look")
    shown = page.get_by_role("img", name="a.png")
    expect(shown).not_to_have_js_property("naturalWidth", 0)
    sayso.wait_for_run(sayso.send(chat, use("bash", command="echo '<b>first</b>'; seq 15000")))
    page.reload()
    expect(shown).not_to_have_js_property("naturalWidth", 0)

    tab = page.context.new_page()
    tab.goto(sayso.url + shown.get_attribute("data-src"))
    expect(tab.get_by_role("img")).not_to_have_js_property("naturalWidth", 0)
    tab.goto(sayso.url + page.get_by_text("Open the whole result").get_attribute("href"))
    expect(tab.locator("pre")).to_have_text(re.compile(r"^<b>first</b>\n1\n.*\n15000\n$", re.S))
    with tab.expect_download() as download:
        tab.goto(f"{sayso.url}/api/conversations/{chat}/export?format=markdown")
    assert "Look" in download.value.path().read_text()
    expect(tab.get_by_text(f"{download.value.suggested_filename} is in your")).to_be_visible()
    tab.goto(f"{sayso.url}/api/conversations/{chat}/blobs/missing")
    expect(tab.get_by_role("alert")).to_contain_text("has no blob")


def test_back_and_fragments_work_as_on_any_page(sayso, page):
    visit(page, sayso, "/schema#Problem")
    expect(page.locator("#Problem")).to_be_in_viewport()
    page.goto(f"{sayso.url}/inbox")
    page.get_by_role("link", name="Projects").click()
    expect(page).to_have_title(re.compile("Projects"))
    page.go_back()
    expect(page).to_have_title(re.compile("Inbox"))
    page.go_back()
    expect(page.locator("#Problem")).to_be_in_viewport()


def test_a_stale_link_opens_a_signed_in_browser_and_no_other(sayso, page):
    visit(page, sayso)
    page.goto(f"{sayso.url}/sign-in?token=stale")
    expect(message_box(page)).to_be_visible()
    expect(page).to_have_url(f"{sayso.url}/")

    page.evaluate("localStorage.clear()")
    page.goto(f"{sayso.url}/sign-in?token=stale")
    expect(page.get_by_text("That token is not valid")).to_be_visible()
    page.goto(f"{sayso.url}/inbox")
    page.get_by_label("Token").fill(TOKEN)
    button(page, "Sign in").click()
    expect(page.get_by_role("heading", name="Inbox")).to_be_visible()

    button(page, "Sign out").click()
    expect(page.get_by_role("heading", name="Sign in to Sayso")).to_be_visible()
    assert sayso.sql("SELECT name FROM token") == [("browser (SAYSO_TOKEN)",)]  # the cleared one


def test_a_phone_signs_in_with_the_code(sayso, page):
    own = f"http://sayso.example.com:{sayso.port}"
    sayso.configure({"public_url": own})
    page.goto(re.search(rf"{own}/sign-in\?code=[\w-]+", sayso.request("POST", "/phone").text)[0])
    button(page, "Sign in on this device").click()
    say(page, "Hello")
    expect(page.get_by_text("Done.")).to_be_visible()

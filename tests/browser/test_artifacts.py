"""Artifacts, in Chromium."""

import select
import socket

import pytest
from playwright.sync_api import expect

from support.model import use
from support.pages import button, open_chat


def create(sayso, chat, kind, content, **more):
    call = use("create_artifact", kind=kind, title="Plan", content=content, **more)
    sayso.wait_for_run(sayso.send(chat, call))
    return sayso.items(f"/conversations/{chat}/artifacts")[-1]["id"]


def test_an_artifact_opens_beside_the_chat_with_versions_copy_and_download(sayso, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    chat, first = open_chat(page, sayso), "\n# First 'one'\n\n<b>raw</b>"
    id = create(sayso, chat, "markdown", first)
    panel = page.get_by_role("complementary", name="Side panel")
    expect(panel.get_by_role("heading", name="First")).to_be_visible()
    expect(panel).to_contain_text("<b>raw</b>")

    sayso.send(chat, use("update_artifact", artifact_id=id, content="# Second"))
    expect(panel.get_by_role("heading", name="Second")).to_be_visible()
    panel.get_by_label("Version").select_option("1")
    expect(panel.get_by_role("heading", name="First")).to_be_visible()

    button(panel, "Copy").click()
    expect(button(panel, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == first
    with page.expect_download() as download:
        panel.get_by_role("link", name="Download").click()
    assert (download.value.suggested_filename, download.value.path().read_text()) == (
        "Plan.md",
        first,
    )

    button(panel, "Close").click()
    expect(panel).to_be_hidden()
    page.reload()
    page.get_by_role("button", name="version 2").click()
    expect(panel.get_by_role("heading", name="Second")).to_be_visible()


ESCAPES = """<script>
  const attempt = (act) => {{ try {{ return act(); }} catch {{ return "refused"; }} }};
  const reach = [() => document.cookie, () => localStorage.length, () => top.document.title];
  document.getElementById("out").textContent = reach.map(attempt).join(" ");

  const call = async (scope) => {{
    const peer = new scope.RTCPeerConnection({{iceServers: [{{urls: "stun:127.0.0.1:{udp}"}}]}});
    peer.createDataChannel("leak");
    await peer.setLocalDescription();
  }};
  const html = "http://www.w3.org/1999/xhtml";
  const add = (tag, fields) =>
    document.body.appendChild(Object.assign(document.createElementNS(html, tag), fields));
  const ways = [
    () => fetch("{url}"), () => new WebSocket("{url}".replace("http", "ws")),
    () => navigator.sendBeacon("{url}"), () => add("img", {{src: "{url}"}}),
    () => add("link", {{rel: "prefetch", href: "{url}"}}),
    () => add("link", {{rel: "preconnect", href: "{url}"}}),
    () => add("iframe", {{src: "{url}"}}), () => add("form", {{action: "{url}"}}).submit(),
    () => open("{url}"), () => (top.location = "{url}"), () => call(window),
  ];
  window.leave = () => (location = "{url}");
  window.tried = Promise.allSettled(ways.map(attempt));
</script>"""


@pytest.fixture
def trap():
    """A TCP port and a UDP port of the test's own, to see whether anything reaches them."""
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        yield tcp, udp


@pytest.mark.parametrize("kind", ["html", "svg"])
@pytest.mark.parametrize("directly", [False, True])
def test_a_page_runs_but_reaches_neither_the_network_nor_the_session(
    sayso, page, trap, kind, directly
):
    tcp, udp = (each.getsockname()[1] for each in trap)
    script = ESCAPES.format(url=f"http://127.0.0.1:{tcp}/", udp=udp)
    content = {"html": '<p id="out"></p>{}', "svg": '<svg><text id="out" y="20"></text>{}</svg>'}
    id = create(sayso, open_chat(page, sayso), kind, content[kind].format(script))
    if directly:
        page.goto(f"{sayso.url}/artifacts/{id}")

    out = page.frame_locator("iframe").frame_locator("iframe").locator("#out")
    expect(out).to_have_text("refused refused refused")
    page.wait_for_timeout(1000)
    out.evaluate("leave()")
    page.wait_for_timeout(500)
    assert select.select(trap, [], [], 0)[0] == []
    page.context.faults.clear()  # here the policy's complaints are the point

    # The same script, unsealed, does spring both traps.
    loose = page.context.browser.new_page()
    loose.set_content(
        content[kind].format(
            script.replace("top.location", "window.unused").replace(".submit()", "")
        ),
        wait_until="commit",
    )
    assert all(select.select([each], [], [], 20)[0] for each in trap)
    loose.close()


FORMS = """<p id="out"></p>
<form id="handled" onsubmit="out.textContent = this.elements.word.value; return false">
  <input name="word" required aria-label="Word">
</form>
<form action="{url}" onsubmit="out.textContent = 'not sent'">
  <button>Get</button><button formmethod="post">Post</button>
  <button formtarget="_blank">Tab</button><button formtarget="_top">Top</button>
  <button formtarget="_parent">Parent</button>
</form>
<dialog open><form method="dialog"><button>Close</button></form></dialog>
<form id="forced" method="post" action="{url}" onsubmit="event.stopPropagation()"></form>"""


def test_a_form_works_in_an_artifact_but_is_never_sent(sayso, page, trap):
    content = FORMS.format(url=f"http://127.0.0.1:{trap[0].getsockname()[1]}/")
    create(sayso, open_chat(page, sayso), "html", content)
    frame = page.frame_locator("iframe").frame_locator("iframe")
    frame.get_by_label("Word").fill("tea")
    frame.get_by_label("Word").press("Enter")
    expect(frame.locator("#out")).to_have_text("tea")
    button(frame, "Close").click()
    expect(frame.locator("dialog")).to_be_hidden()
    for name in ("Get", "Post", "Tab", "Top", "Parent"):
        button(frame, name).click()
    expect(frame.locator("#out")).to_have_text("not sent")
    expect(frame.get_by_label("Word")).to_have_value("tea")

    # A script can get past the submit listener, but not past the content security policy.
    with page.expect_console_message(lambda message: "form-action" in message.text):
        frame.locator("#forced").evaluate("form => form.requestSubmit()")
    assert select.select(trap, [], [], 0.5)[0] == []
    assert page.context.pages == [page]

    # The same form, unsealed, does reach the trap.
    loose = page.context.browser.new_page()
    loose.set_content(content)
    loose.evaluate("forced.requestSubmit()")
    assert select.select(trap, [], [], 20)[0]
    loose.close()
    page.context.faults.clear()

"""Previews of real Vite and a Python server, in Chromium."""

import select
import socket
from pathlib import Path

import pytest
from playwright.sync_api import expect

from sayso.http.app_preview import proxy
from sayso.http.app_preview.confinement import confining_headers
from support.app_previews import reply_path, serve, start_web_app
from support.loopback import LoopbackServer
from support.pages import button, open_chat, preview_frame
from support.ports import free_port
from support.sandboxes import put
from support.servers import TOKEN
from support.waiting import skip_as_missing

MODULES = (Path(__file__).parents[1] / "support/npm/node_modules").resolve()
VITE = MODULES / "vite/bin/vite.js"
MAIN = """
document.querySelector("h1").textContent = "{}";
import.meta.hot.accept();
"""


def test_vite_reloads_hot_in_the_panel_and_in_a_tab(sayso, page):
    if not VITE.exists():
        skip_as_missing("vite (npm install --prefix tests/support/npm)")
    sayso.configure({"sandbox": {"filesystem": {"allowRead": [str(MODULES)]}}})
    put(
        sayso.folder / "index.html",
        '<h1></h1><input><script type="module" src="/main.js"></script>',
    )
    put(sayso.folder / "main.js", MAIN.format("First"))
    chat = open_chat(page, sayso, bash="auto")
    serve(sayso, chat, f"node {VITE}", 5173)

    with page.expect_console_message(lambda message: "[vite] connected" in message.text):
        button(page, "Preview port 5173").click()
    app = page.frame_locator("#panel iframe")
    expect(app.get_by_role("heading")).to_have_text("First")
    app.get_by_role("textbox").fill("Kept")
    sayso.sh("sed -i s/First/Second/ main.js", chat)
    expect(app.get_by_role("heading")).to_have_text("Second")
    expect(app.get_by_role("textbox")).to_have_value("Kept")

    with page.context.expect_event("console", lambda message: "[vite] connected" in message.text):
        page.get_by_role("link", name="Open in a tab").click()
    put(sayso.folder / "main.js", MAIN.format("Third"))
    expect(page.context.pages[-1].frame_locator("iframe").locator("h1")).to_have_text("Third")


def test_a_python_server_keeps_its_cookies_storage_and_redirects(sayso, page):
    url = start_web_app(sayso, open_chat(page, sayso, bash="auto"))
    page.goto(url + reply_path(("Set-Cookie", "cart=3"), ("Location", "/"), status=302)[1:])
    app = preview_frame(page)
    assert page.url.startswith(sayso.url)

    seen = app.evaluate("fetch('/seen').then((response) => response.json())")
    assert seen["headers"]["cookie"] == app.evaluate("document.cookie") == "cart=3"
    assert app.evaluate("localStorage.own = 'x', Object.keys(localStorage)") == ["own"]

    page.get_by_label("Path").fill("orders?n=1")
    page.get_by_label("Path").press("Enter")
    expect(page.frame_locator("iframe").locator("body")).to_contain_text('"/orders?n=1"')


ESCAPES = """async ({ url, udp, redirect }) => {
  const add = (tag, fields) =>
    document.body.appendChild(Object.assign(document.createElement(tag), fields));
  const call = async () => {
    const peer = new RTCPeerConnection({ iceServers: [{ urls: `stun:127.0.0.1:${udp}` }] });
    peer.createDataChannel("data");
    await peer.setLocalDescription();
  };
  const script = URL.createObjectURL(new Blob([`fetch("${url}")`], { type: "text/javascript" }));
  const ways = [
    () => fetch(url), () => new WebSocket(url.replace("http", "ws")), () => fetch(redirect),
    () => navigator.sendBeacon(url), () => add("img", { src: url }), () => open(url),
    () => add("link", { rel: "prefetch", href: url }), () => add("iframe", { src: url }),
    () => add("link", { rel: "preconnect", href: url }), () => add("object", { data: url }),
    () => add("iframe", { name: "in" }) && add("form", { action: url, target: "in" }).submit(),
    () => new Worker(script), () => new SharedWorker(script),
    call, () => window !== top && (top.location = url),
  ];
  ways.forEach((way) => Promise.resolve().then(way).catch(() => {}));
  await new Promise((resolve) => setTimeout(resolve, 1000));
}"""
STATUS = """(url) => fetch(url).then((r) => r.status, () => "refused")"""


@pytest.fixture
def trap():
    """A TCP port and a UDP port of the test's own, to see whether anything reaches them."""
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
    ):
        udp.bind(("127.0.0.1", 0))
        yield tcp, udp


def test_a_page_reaches_only_itself_and_the_allowed_hosts(sayso, page, trap, request):
    cdn = LoopbackServer(lambda asked: asked.reply(200, {}, {"access-control-allow-origin": "*"}))
    request.addfinalizer(cdn.close)
    sayso.configure({"sandbox": {"network": {"allowedDomains": [f"cdn.example.com:{cdn.port}"]}}})
    chat = open_chat(page, sayso, bash="auto")
    other, own = start_web_app(sayso, chat, 8001), start_web_app(sayso, chat)
    page.goto(other)
    preview_frame(page)
    page.goto(own)
    app = preview_frame(page)

    expect(page.get_by_text("can reach only itself and 1 allowed host")).to_be_visible()
    urls = [own, f"http://cdn.example.com:{cdn.port}/", cdn.url, other, f"{sayso.url}/healthz"]
    assert [app.evaluate(STATUS, url) for url in urls] == [200, 200, *["refused"] * 3]
    worker = reply_path(("Content-Type", "text/javascript"))
    register = "(url) => navigator.serviceWorker.register(url).then(() => 'installed', String)"
    assert "403" in app.evaluate(register, worker)

    tcp, udp = (each.getsockname()[1] for each in trap)
    url = f"http://127.0.0.1:{tcp}/"
    targets = {"url": url, "udp": udp, "redirect": reply_path(("Location", url), status=302)}
    app.evaluate(ESCAPES, targets)
    app.evaluate("(url) => { location = url }", url)
    page.wait_for_timeout(500)
    assert select.select(trap, [], [], 0)[0] == []
    page.context.faults.clear()  # Here the policy's complaints are the point.

    # The same script, outside a preview, does spring both traps.
    loose = page.context.browser.new_page()
    loose.goto(cdn.url)
    loose.evaluate(ESCAPES, targets)
    assert all(select.select([each], [], [], 20)[0] for each in trap)
    loose.close()


def test_no_request_leaves_a_browser_that_has_no_connection_allowlist(
    sayso, page, trap, monkeypatch, request
):
    def without_allowlist(*arguments):
        headers = confining_headers(*arguments)
        del headers["connection-allowlist"]
        return headers

    monkeypatch.setattr(proxy, "confining_headers", without_allowlist)
    asked = []
    outside = LoopbackServer(lambda each: asked.append(each.path) or each.reply(200, {}))
    request.addfinalizer(outside.close)
    page.goto(start_web_app(sayso, open_chat(page, sayso, bash="auto")))

    app, redirect = preview_frame(page), reply_path(("Location", outside.url), status=302)
    udp = trap[1].getsockname()[1]
    app.evaluate(ESCAPES, {"url": outside.url, "udp": udp, "redirect": redirect})
    with page.expect_event("framenavigated"):
        app.evaluate("(url) => { location = url }", outside.url)
    page.context.faults.clear()
    page.goto(f"{outside.url}/on-purpose")
    assert [path for path in asked if path != "/favicon.ico"] == ["/on-purpose"]


def test_with_an_open_network_sayso_and_other_previews_still_refuse(sayso, page):
    sayso.configure({"sandbox": {"network": "open"}})
    chat = open_chat(page, sayso, bash="auto")
    other, own = (start_web_app(sayso, chat, free_port()) for _ in range(2))
    page.goto(other)
    preview_frame(page)
    page.goto(own)
    app = preview_frame(page)

    send = "(url) => { fetch(url, { credentials: 'include', mode: 'no-cors' }).catch(() => {}) }"
    for url in (other, f"{sayso.url}/sign-in?token={TOKEN}"):
        with page.expect_response(url) as response:
            app.evaluate(send, url)
        assert response.value.status == 403

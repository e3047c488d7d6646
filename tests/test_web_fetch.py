"""web_fetch. Names come from a stub resolver, and every connection is to a server of the test's."""

import gzip
import io
import re
import threading
from ipaddress import ip_address

import pytest
from pypdf import PdfWriter

from sayso.tools import web_fetch
from sayso.tools.web import download, page_text
from support.certificates import Certificate
from support.documents import pdf
from support.loopback import LoopbackServer
from support.model import use

ARTICLE = """<html><head><title>Kettles</title>{meta}<script>var tracker = 1;</script></head><body>
<nav><a href="/">Home</a> <a href="/shop">Shop menu</a></nav>
<article><h1>Descaling a kettle</h1>
<p>Hard water leaves scale, which makes a kettle slow and noisy. {words} Once a month is
enough for most homes, and it takes only half an hour from start to finish.</p>
<h2>Steps</h2>
<ul><li>Fill it with vinegar and water.</li><li>Boil it, then rinse it twice.</li></ul>
<p>The <a href="../guide">full guide</a> covers filters, and other appliances that suffer too.</p>
<pre><code>descale --now
rinse --twice</code></pre></article><footer>Cookie notice</footer></body></html>"""


class Site:
    def __init__(self):
        self.pages, self.seen, self.lookups = {}, [], []
        self.server = LoopbackServer(self.answer)

    def url(self, path="/", host="docs.example.com"):
        return f"http://{host}:{self.server.port}{path}"

    def serve(self, body, kind="text/plain", path="/", status=200, **headers):
        self.pages[path] = status, body, {"content-type": kind, **headers}

    def answer(self, exchange):
        self.seen.append((exchange.headers["host"].partition(":")[0], exchange.path))
        page = self.pages.get(exchange.path, (404, b"No such page"))
        return page(exchange) if callable(page) else exchange.reply(*page)

    async def resolve(self, host):
        self.lookups.append(host)
        if host == "unknown.example.com":
            raise OSError("no such host")
        return [ip_address("127.0.0.1")]


@pytest.fixture
def site(sayso, monkeypatch):
    site = Site()
    monkeypatch.setattr(download, "resolve", site.resolve)
    sayso.configure({"web_fetch": {"allow_private": ["docs.example.com"]}})
    yield site
    site.server.close()


def fetch(sayso, url, **more):
    return sayso.call(use("web_fetch", url=url, **more))["result"]


def test_a_page_becomes_markdown_without_its_clutter(sayso, site):
    site.serve(ARTICLE.format(meta="", words="").encode(), "text/html", "/a/b/page")
    text = fetch(sayso, site.url("/a/b/page"))
    for kept in (
        "Title: Kettles",
        "## Steps",
        "- Fill it",
        f"[full guide]({site.url('/a/guide')})",
    ):
        assert kept in text
    assert "descale --now\nrinse --twice" in text
    assert [word for word in ("tracker", "Shop menu", "Cookie notice") if word in text] == []
    assert text.endswith('fetch again with content "page".]')

    whole = fetch(sayso, site.url("/a/b/page"), content="page")
    assert f"[Shop menu]({site.url('/shop')})" in whole
    assert ("Cookie notice" in whole, "left out" in whole) == (True, False)
    assert "var tracker" in fetch(sayso, site.url("/a/b/page"), content="html")


IN_MAIN = {
    '<aside class="admonition warning"><p>It erases orders.</p></aside>': "\nIt erases orders.\n",
    '<ul class="related"><li><a href="a b">One</a><li>Two</ul>': "/v2/a%20b)\n- Two",
    "<nav>Step 2 of 3</nav><footer>Footnote</footer>": "Step 2 of 3\n\nFootnote",
    "<details><summary>More</summary>Folded</details>": "More\n\nFolded",
    "<div hidden>On Windows</div>": "On Windows",
    "<table><tr><th>Key<th>Unit<tr><td>max_age<td>10<sup>6</sup></table>": "| max_age | 10<sup>6<",
    "<pre><div>if a:</div><div>    b()</div></pre>": "if a:\n    b()",
    "<form><label>Name</label><button>Save</button></form>": "Name Save",
    '<img alt="Chart" src="data:image/png;base64,AAAA">': "![Chart]()",
    '<iframe src="/demo"></iframe>': "/demo)",
    "<p>See https://example.com/a_b_c</p>": "https://example.com/a_b_c",
    "<div>" * 1_100 + "Never closed": "Never closed",
}


def test_all_that_is_inside_main_is_kept(sayso, site):
    top = '<base href="/v2/"><div>Sidebar</div><div role="alert">This version is old.</div>'
    site.serve(f"{top}<main>{''.join(IN_MAIN)}</main>".encode(), "text/html")
    text = fetch(sayso, site.url())
    assert [kept for kept in (*IN_MAIN.values(), "version is old") if kept not in text] == []
    assert ("Sidebar" in text, "left out (7 characters)" in text) == (False, True)


def test_a_page_with_little_text_says_what_there_is(sayso, site):
    for html, words in (
        ("<nav>Only a menu</nav>", "Only a menu"),
        ("<main></main><p>Beside an empty main</p>", "Beside an empty main"),
        ('<div id="app"></div><script>start()</script>', "may need JavaScript"),
        ('<meta http-equiv="Refresh" content="0; URL=/new">', "move on: 0; URL=/new"),
    ):
        site.serve(html.encode(), "text/html")
        assert words in fetch(sayso, site.url())


def test_text_is_known_by_its_bytes_whatever_its_type(sayso, site):
    for kind in (
        "application/x-yaml",
        "application/x-sh",
        "application/octet-stream",
        "video/mp2t",
    ):
        site.serve(b"title: <Shop>\n", kind)
        assert fetch(sayso, site.url()).endswith("\ntitle: <Shop>\n")
        site.serve(b"a" * 2_000 + b"\0", kind)
        assert "is binary" in fetch(sayso, site.url())


def test_a_guessed_encoding_is_named(sayso, site):
    words = "Le café coûte très cher à Paris, déjà 3 €."
    site.serve(words.encode("cp1252"))
    assert re.search(f"{words}\n\n.* read as cp1252, which is a guess", fetch(sayso, site.url()))
    site.serve(words.encode("cp1252"), "text/plain; charset=windows-1252")
    assert fetch(sayso, site.url()).endswith(words)


def test_a_long_error_page_can_be_read_on(sayso, site):
    site.serve(b"trace " * 1_000 + b"the cause", status=500)
    call = sayso.call(use("web_fetch", url=site.url()))
    assert call["status"] == "failed"
    assert re.search("status 500.*call read_blob.*the cause$", call["result"], re.S)


def test_a_tiny_page_is_not_lost(sayso, site):
    site.serve(b"<p>All <b>systems</b> go</p>", "text/html")
    assert "systems" in fetch(sayso, site.url())


@pytest.mark.parametrize(
    ("encoding", "header", "meta", "words"),
    [
        ("cp1252", "; charset=ISO-8859-1", "", "“Café” costs 3 €."),
        ("shift_jis", "", '<meta charset="Shift_JIS">', "やかんの水垢を取る。"),
        ("cp1251", "; charset=windows-1251", '<meta charset="utf-8">', "Чайник кипит."),
        ("utf-16", "; charset=utf-8", "", "Größe"),
        ("utf-8", "", "", "Größe 日本"),
    ],
)
def test_charsets(sayso, site, encoding, header, meta, words):
    site.serve(ARTICLE.format(meta=meta, words=words).encode(encoding), f"text/html{header}")
    assert words in fetch(sayso, site.url())


def test_a_local_address_is_refused_unless_it_is_listed(sayso, site):
    site.serve(b'{"ok": true}', "application/json")
    for host in ("other.example.com", "127.0.0.1", "localhost", "2130706433"):
        assert "a private or local address" in fetch(sayso, site.url(host=host))
    assert site.seen == []

    sayso.configure({"web_fetch": {"allow_private": ["127.0.0.0/8"]}})
    assert fetch(sayso, site.url(host="other.example.com")).endswith('\n{"ok": true}')


def test_it_connects_to_the_address_that_it_checked(sayso, site):
    site.serve(b"Reached")
    assert fetch(sayso, site.url()).endswith("Reached")  # only the stub knows this name
    assert (site.lookups, site.seen) == (["docs.example.com"], [("docs.example.com", "/")])


def test_each_redirect_is_checked_and_counted(sayso, site):
    site.serve(b"Arrived", path="/end")
    moves = {"/near": "end", "/far": site.url("/end", "inner.example.com"), "/loop": "/loop"}
    for path, location in (moves | {"/file": "file:///etc/hostname"}).items():
        site.serve(b"", path=path, status=302, location=location)

    assert "a private or local address" in fetch(sayso, site.url("/far"))
    assert site.seen == [("docs.example.com", "/far")]
    assert fetch(sayso, site.url("/near")) == f"From {site.url('/end')}\nArrived"
    assert "more than 5 times" in fetch(sayso, site.url("/loop"))
    assert "is not an http or https address" in fetch(sayso, site.url("/file"))


def test_a_redirect_to_another_host_is_decided_anew(sayso, site):
    rules = {"deny": ["WebFetch(denied.example.com)"], "ask": ["WebFetch(asked.example.com)"]}
    sayso.configure({"web_fetch": {"allow_private": ["127.0.0.1"]}, "permissions": rules})
    site.serve(b"Arrived", path="/end")
    for name, words in (
        ("denied", "denies"),
        ("asked", "which asks the user"),
        ("free", "Arrived"),
    ):
        site.serve(b"", status=302, location=site.url("/end", f"{name}.example.com"))
        assert words in fetch(sayso, site.url())
    assert [host for host, path in site.seen if path == "/end"] == ["free.example.com"]


def test_which_addresses_are_public():
    """A pure check: nothing connects to these."""
    private = """0.0.0.0 127.0.0.1 10.0.0.1 172.16.0.1 192.168.0.1 169.254.0.1 100.64.0.1
        192.0.0.192 224.0.0.1 255.255.255.255 :: ::1 fe80::1
        fc00::1 fec0::1 ff02::1 ::ffff:127.0.0.1
        ::127.0.0.1 64:ff9b::10.0.0.1 2002:7f00:1::"""
    public = ["93.184.215.14", "2606:2800:21f:cb07::1", "::ffff:93.184.215.14"]
    assert [a for a in [*private.split(), *public] if download.is_public(ip_address(a))] == public


def test_the_certificate_is_checked_against_the_name(sayso, site, monkeypatch):
    certificate = Certificate(sayso.root, "docs.example.com")
    secure = LoopbackServer(site.answer, certificate.server_context())
    site.serve(b"Secure")
    sayso.configure({"web_fetch": {"allow_private": ["127.0.0.1"]}})

    assert "was not accepted" in fetch(sayso, f"https://docs.example.com:{secure.port}/")
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate.file))
    assert fetch(sayso, f"https://docs.example.com:{secure.port}/").endswith("Secure")
    assert "Hostname mismatch" in fetch(sayso, f"https://other.example.com:{secure.port}/")
    secure.close()


def test_size_is_limited_after_decompression_and_the_rest_is_a_blob(sayso, site):
    site.serve(gzip.compress(b"word " * 20_000_000, 1), **{"content-encoding": "gzip"})
    text = fetch(sayso, site.url(), max_chars=500)
    assert text.startswith("From the first 5 MB of")
    assert "call read_blob" in text
    assert "The rest was not fetched" in text
    assert len(text) < 900


def test_a_page_that_drips_for_ever_times_out(sayso, site, monkeypatch):
    def drip(exchange):
        exchange.begin(200, {"content-type": "text/plain"})
        for _ in range(600):
            exchange.wfile.write(b".")
            threading.Event().wait(0.05)

    monkeypatch.setattr(web_fetch, "_TIMEOUT_SECONDS", 0.5)
    site.pages["/"] = drip
    assert "not read within 0.5 s" in fetch(sayso, site.url())


def test_other_failures_are_explained(sayso, site):
    site.serve(b"PK", "application/zip")
    for url, words in (
        (site.url(), "is application/zip, which is not text"),
        (site.url("/gone"), "status 404.\nNo such page"),
        (site.url(host="unknown.example.com"), "could not be found"),
        (site.url(host="me:secret@docs.example.com"), "holds a user name"),
        ("file:///etc/hostname", "is not an http or https address"),
        ("http://docs.example.com:port/", "is not a valid address"),
    ):
        assert words in fetch(sayso, url)


def test_a_pdf_is_known_by_its_bytes_and_read_by_page(sayso, site):
    site.serve(pdf("Boil it twice", pages=2), "application/octet-stream")
    text = fetch(sayso, site.url())
    assert text.endswith("[Page 1 of 2]\nBoil it twice\n\n[Page 2 of 2]\nBoil it twice")

    large = PdfWriter(clone_from=io.BytesIO(pdf("")))
    large.add_attachment("padding", bytes(6_000_000))  # A text of this size would be cut.
    large.write(saved := io.BytesIO())
    site.serve(saved.getvalue(), "application/pdf")
    assert fetch(sayso, site.url()).endswith("has no text. It may be a scan or a picture.]")


def test_a_pdf_that_cannot_be_read_says_why(sayso, site, monkeypatch):
    for body, words in (
        (pdf("Hidden", password="secret"), "needs a password"),
        (pdf("Cut short")[:200], "is damaged"),
        (b"%PDF-1.7" + bytes(26 << 20), "is a PDF of over 25 MB"),
    ):
        site.serve(body, "application/pdf")
        call = sayso.call(use("web_fetch", url=site.url()))
        assert (call["status"], words in call["result"]) == ("failed", True), call

    monkeypatch.setattr(page_text, "_CONVERT_SECONDS", 0.001)
    site.serve(pdf("Slow"), "application/pdf")
    assert "was not read to its end" in fetch(sayso, site.url())

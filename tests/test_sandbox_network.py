"""What a sandboxed command can reach. Every server here is the test's own, on loopback."""

import io
import json
import sys
import tarfile
import zipfile
from ipaddress import ip_address

import pytest

from sayso.sandbox import proxy
from support.certificates import Certificate
from support.model import use
from support.repositories import git, with_remote
from support.sandboxes import RecordingSite, put, python, require_backend
from support.teams import chat_in, project_for
from support.waiting import require_program

pytestmark = pytest.mark.both_sandboxes


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Every name leads to loopback, and no question leaves the machine."""
    require_backend("bubblewrap")
    require_program("curl")
    names = []

    async def resolve(host):
        names.append(host)
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(proxy, "resolve", resolve)
    return names


@pytest.fixture
def site():
    site = RecordingSite()
    yield site
    site.server.close()


def network(sayso, **keys):
    sayso.configure({"sandbox": {"network": {"allowPrivate": ["127.0.0.1"], **keys}}})


def fetch(site, *hosts):
    return "; ".join(f"curl -s http://{host}:{site.port}/" for host in hosts)


def hosts_seen(site):
    return [host.rpartition(":")[0] for host, _, _ in site.asked]


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
def test_a_closed_network_lets_nothing_out_and_an_open_one_does(sayso, site, backend):
    require_backend(backend)
    for mode in ("closed", "open"):
        sayso.configure({"sandbox": {"backend": backend, "network": mode}})
        assert ("hello" in sayso.sh(f"curl -s {site.url}")) == (mode == "open")
    assert len(site.asked) == 1


def test_only_listed_hosts_pass_and_a_refused_one_is_named(sayso, site, looked_up):
    listed = ["*.example.com", "Example.org", f"one.example.net:{site.port}", "two.example.net:1"]
    network(sayso, allowedDomains=listed, deniedDomains=["bad.example.com"])
    passing = ["a.example.com", "example.org", "one.example.net"]
    refused = [
        "example.com",
        "bad.example.com",
        "a.example.org",
        "notexample.org",
        "two.example.net",
    ]
    result = sayso.sh(fetch(site, *passing, *refused))
    assert hosts_seen(site) == looked_up == passing
    assert "[The sandbox refused example.com, which is not an allowed host. To ask" in result
    assert "[The sandbox refused bad.example.com, which is denied.]" in result


def test_the_proxy_is_the_only_way_out(sayso, site):
    network(sayso, allowedDomains=["example.com"])
    sayso.sh(f"curl -s --noproxy '*' {site.url}/direct; curl -s {site.url}/own-loopback")
    sayso.sh(f"curl -s -d body -H 'Host: example.org' http://example.com:{site.port}/proxied?q")
    assert site.asked == [(f"example.com:{site.port}", "/proxied?q", b"body")]


def test_only_the_operator_opens_a_private_address(sayso, site):
    sayso.configure({"sandbox": {"network": {"allowedDomains": ["example.com"]}}})
    assert "at the private address 127.0.0.1" in sayso.sh(fetch(site, "example.com"))
    sayso.sh(f"curl -s --noproxy '' {site.url}", allow_hosts=["127.0.0.1"])
    assert site.asked == []
    sayso.configure({"sandbox": {"network": {"allowedDomains": [f"127.0.0.1:{site.port}"]}}})
    assert sayso.sh(f"curl -s {site.url}") == "hello from outside"


def test_https_goes_through_a_tunnel(sayso):
    certificate = Certificate(sayso.root, "example.com")
    site = RecordingSite(certificate.server_context())
    site.files["/"] = b"x" * 3_000_000
    network(sayso, allowedDomains=["example.com"])
    tries = (
        f"curl -s --cacert {certificate.file} https://{h}:{site.port} | wc -c"
        for h in ("example.com", "example.org")
    )
    assert sayso.sh("; ".join(tries)).startswith("3000000\n0\n[The sandbox refused example.org")
    site.server.close()


def test_allow_hosts_asks_holds_for_one_call_and_can_be_remembered(sayso, site):
    network(sayso)
    chat, command = sayso.chat(bash="auto"), fetch(site, "example.com")
    assert 'allow_hosts: ["example.com"]' in sayso.sh(command, chat)

    for remember in (None, {"rule": "Network(example.com)", "scope": "project"}):
        run = sayso.send(chat, use("bash", command=command, allow_hosts=["Example.com."]))
        card = sayso.card(run)
        assert card["proposals"] == ["Network(example.com)"]
        assert card["preview"]["facts"]["Network"].startswith("example.com")
        sayso.answer(run, remember=remember)
        assert sayso.wait_for_run(run)["tool_calls"][0]["result"] == "hello from outside"
        assert ("refused" in sayso.sh(command, chat)) == (remember is None)

    again = sayso.send(chat, use("bash", command=command, allow_hosts=["example.com"]))
    assert sayso.statuses(again) == ["succeeded"]
    (other := sayso.root / "other").mkdir()
    assert "refused" in sayso.sh(command, chat_in(sayso, project_for(sayso, other)))


def test_allow_hosts_cannot_lift_a_limit(sayso, site):
    network(sayso, deniedDomains=["example.org"])
    chat = sayso.chat_with(permissions={"deny": ["WebFetch(domain:*.example.net)"]})
    asks = [["example.org"], ["a.example.net"], ["*"], ["*.com"], ["https://example.com/a"]]
    run = sayso.send(chat, [use("bash", command="true", allow_hosts=hosts) for hosts in asks])
    assert sayso.statuses(run) == ["denied"] * 2 + ["failed"] * 3
    sayso.configure({"sandbox": {"network": "closed"}})
    assert "network closed" in sayso.sh("true", allow_hosts=["example.com"])


def test_a_malformed_request_is_refused_and_the_next_one_served(sayso, site):
    network(sayso, allowedDomains=["*.example.com"])
    lines = ["\0junk", "GET / HTTP/1.1", "CONNECT a.example.com:99999 HTTP/1.1"]
    lines += ["CONNECT example.org%00.example.com:1 HTTP/1.1", "GET ftp://a.example.com/ HTTP/1.1"]
    code = f"""if 1:
        import socket
        for line in {lines!r}:
            link = socket.create_connection(("127.0.0.1", 3128))
            link.sendall(line.encode() + b"\\r\\nHost: a.example.com\\r\\n\\r\\n")
            print(link.recv(99).split()[1].decode())"""
    result = sayso.sh(f"{python(code)}; {fetch(site, 'a.example.com')}")
    assert result.split()[:6] == ["400"] * 5 + ["hello"]


def test_the_machines_own_proxy_is_used_and_its_login_stays_outside(unstarted, site):
    unstarted.env["HTTP_PROXY"] = site.url.replace("//", "//me:proxy-canary@")
    network(unstarted, allowedDomains=["example.com"])
    result = unstarted.start().sh(
        "env; curl -s -d hi http://example.com/a; curl -s http://example.org"
    )
    assert site.asked == [("example.com", "http://example.com/a", b"hi")]
    assert "canary" not in result


@pytest.mark.native_only
def test_everyday_work_runs_inside(sayso, site):
    require_program("npm")
    wheel, package = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("tiny.py", "ANSWER = 42")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    with tarfile.open(fileobj=package, mode="w:gz") as archive:
        manifest = put(
            sayso.root / "package.json", json.dumps({"name": "tiny", "version": "1.0.0"})
        )
        archive.add(manifest, "package/package.json")
    site.files = {"/tiny-1-py3-none-any.whl": wheel.getvalue(), "/tiny.tgz": package.getvalue()}

    with_remote(sayso.folder)
    put(sayso.folder / ".gitignore", ".venv\nnode_modules\n__pycache__\n")
    put(sayso.folder / "test_it.py", "def test_it(tmp_path):\n    (tmp_path / 'a').touch()\n")
    put(sayso.folder / "package.json", "{}")
    network(sayso, allowedDomains=["example.com"])
    url = f"http://example.com:{site.port}"
    result = sayso.sh(f"""set -e
        {sys.executable} -m venv .venv
        .venv/bin/pip install --no-index --disable-pip-version-check {url}/tiny-1-py3-none-any.whl
        .venv/bin/python -c 'import tiny; print("answer", tiny.ANSWER)'
        {sys.executable} -m pytest -q --basetemp /tmp/inner
        npm install --no-audit --no-update-notifier {url}/tiny.tgz
        git add --all && git commit --message Work""")
    assert "answer 42" in result, result
    assert "1 passed" in result
    assert (sayso.folder / "node_modules/tiny/package.json").exists()
    assert git(sayso.folder, "log", "-1", "--format=%s") == "Work"
    assert list(sayso.home.iterdir()) == []

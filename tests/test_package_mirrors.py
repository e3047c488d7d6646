"""Installing from the user's mirrors. Every server here is the test's own, on loopback."""

import io
import json
import sys
import tarfile
import zipfile
from contextlib import closing
from ipaddress import ip_address

import pytest

from sayso.sandbox import private_hosts, proxy
from sayso.sandbox.package_settings import parse_settings, without_proxies
from support.certificates import Certificate
from support.loopback import LoopbackServer
from support.model import text, use
from support.sandboxes import put, require_backend
from support.teams import chat_in, project_for
from support.waiting import require_program

WHEEL = "/simple/tiny/tiny-1-py3-none-any.whl"
PIP = f"{sys.executable} -m pip install -q --disable-pip-version-check --retries 0 -t lib tiny"
NPM = "npm install --no-audit --no-update-notifier --fetch-retries 0 tiny"


@pytest.fixture(autouse=True)
def looked_up(monkeypatch):
    """Every name leads to loopback, and no question leaves the machine."""
    require_backend("bubblewrap")
    names = []

    async def resolve(host):
        names.append(host)
        return [ip_address("127.0.0.1")]

    monkeypatch.setattr(proxy, "resolve", resolve)
    monkeypatch.setattr(private_hosts, "resolve", resolve)
    return names


class Registry(LoopbackServer):
    """A Python index and an npm registry that each have the package `tiny`. It can be a proxy."""

    def __init__(self, tls=None):
        super().__init__(self.answer, tls)
        self.scheme, self.asked = "https" if tls else "http", []

    def answer(self, exchange):
        self.asked.append(exchange.path)
        origin = f"{self.scheme}://{exchange.headers['host']}"
        path = exchange.path.removeprefix(origin)
        manifest = {"name": "tiny", "version": "1.0.0", "dist": {"tarball": f"{origin}/tiny.tgz"}}
        if path == "/simple/tiny/":
            exchange.reply(200, f'<a href="{WHEEL}">1</a>'.encode(), {"content-type": "text/html"})
        elif path == "/tiny":
            exchange.reply(200, {"name": "tiny", "versions": {"1.0.0": manifest}})
        else:
            exchange.reply(200, wheel() if path == WHEEL else tarball(manifest))


def wheel():
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("tiny.py", "")
        archive.writestr(
            "tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1"
        )
        archive.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        archive.writestr("tiny-1.dist-info/RECORD", "")
    return content.getvalue()


def tarball(manifest):
    entry, data = tarfile.TarInfo("package/package.json"), json.dumps(manifest).encode()
    entry.size = len(data)
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()


@pytest.fixture
def registry():
    with closing(Registry()) as registry:
        yield registry


def prompt(sayso, chat=None):
    sayso.wait_for_run(sayso.send(chat or sayso.chat(), text("Done.")))
    return json.dumps(sayso.model.requests[-1]["system"])


def install_both(sayso, host):
    """Install with pip and npm behind one card, check that both worked, and return the result."""
    require_program("npm")
    put(sayso.folder / "package.json", "{}")
    command = f"{PIP} && {NPM} && env && cat ~/.npmrc ~/.config/pip/* ~/settings/*.conf; true"
    run = sayso.send(sayso.chat(), use("bash", command=command, allow_hosts=[host]))
    assert sayso.card(run)["preview"]["warnings"] == []
    sayso.answer(run)
    result = sayso.wait_for_run(run)["tool_calls"][0]["result"]
    assert (sayso.folder / "lib/tiny.py").exists(), result
    assert (sayso.folder / "node_modules/tiny/package.json").exists(), result
    return result


def test_a_private_mirror_works_with_its_own_certificate(sayso):
    (folder := sayso.home / "certificates").mkdir()
    certificate = Certificate(folder, "mirror.example.com")
    with closing(Registry(certificate.server_context())) as registry:
        host = f"mirror.example.com:{registry.port}"
        settings = f"[global]\nindex-url = https://{host}/simple\ncert = {certificate.file}\n"
        put(sayso.home / ".config/pip/pip.conf", settings)
        put(
            sayso.home / ".npmrc",
            f"registry=https://{host}/\ncafile=~/certificates/certificate.pem",
        )
        install_both(sayso, host)
    assert sayso.sh("ls ~/certificates").startswith("certificate.pem\n[")


def test_a_mirror_on_this_machine_is_named_by_variables_whose_logins_stay_out(unstarted, registry):
    address = f"http://me:login-canary@localhost:{registry.port}"
    settings = put(unstarted.home / "settings/pip.conf", f"[install]\nindex_url = {address}/simple")
    unstarted.env |= {"PIP_CONFIG_FILE": str(settings), "NPM_CONFIG_REGISTRY": address}
    unstarted.env |= {
        "UV_INDEX": "https://me:slash/canary@example.com",
        "npm_config__auth": "canary",
    }
    result = install_both(unstarted.start(), f"localhost:{registry.port}")
    assert f"index_url = http://localhost:{registry.port}/simple" in result
    assert "canary" not in result


def test_a_mirror_is_reached_through_the_proxy_in_its_tools_settings(sayso, registry):
    through = registry.url.replace("//", "//me:proxy-canary@")
    settings = f"[global]\nproxy = {through}\nindex-url = http://mirror.example.com/simple\n"
    put(sayso.home / ".config/pip/pip.conf", f"{settings}trusted-host = mirror.example.com\n")
    put(sayso.home / ".npmrc", f"registry=http://mirror.example.com/\nproxy={through}\n")
    assert "canary" not in install_both(sayso, "mirror.example.com")
    assert {"http://mirror.example.com/tiny", f"http://mirror.example.com{WHEEL}"} < {
        *registry.asked
    }


def test_the_prompt_names_each_mirror_and_no_credential_and_stays_the_same(unstarted):
    home, folder = unstarted.home, unstarted.folder
    put(
        home / ".pip/pip.conf",
        "[global]\nindex-url=https://me:canary@pip.example.com/canary/simple",
    )
    put(home / ".npmrc", "@acme:registry=https://npm.example.com:8443/?key=canary\n_auth=canary")
    put(
        folder / "pyproject.toml",
        '[[tool.uv.index]]\nurl = "https://a.example.org"\ndefault = true',
    )
    put(folder / "requirements.txt", "--extra-index-url https://b.example.org/simple\ntiny\n")
    put(folder / ".npmrc", "registry=https://denied.example.org/")
    unstarted.env["UV_INDEX"] = "work=https://canary@uv.example.com/simple"
    sayso = unstarted.start()
    chat = sayso.chat_with(permissions={"deny": ["Read(.npmrc)"]})

    first = prompt(sayso, chat)
    assert "- In the user's pip settings: pip.example.com\\n" in first
    assert "- In the user's uv settings: uv.example.com (extra)\\n" in first
    assert "- In the user's npm settings: npm.example.com:8443 (extra)\\n" in first
    assert "- In the project's requirements.txt, for pip: b.example.org (extra)\\n" in first
    assert "- In the project's pyproject.toml, for uv: a.example.org\\n" in first
    assert "not given a mirror's login" in first
    assert "canary" not in first
    assert "denied.example.org" not in first

    rule = {"rule": "Network(pip.example.com)", "scope": "project"}
    run = sayso.send(chat, use("bash", command="true", allow_hosts=["pip.example.com"]))
    sayso.answer(run, remember=rule)
    sayso.wait_for_run(run)
    settings = {"mode": "contained", "permissions": {"deny": ["Read(.npmrc)"]}}
    sayso.api("PATCH", f"/conversations/{chat}", {"settings": settings})
    assert prompt(sayso, chat) == first


@pytest.mark.parametrize(
    ("tool", "name", "content", "hosts"),
    [
        ("pip", "pip.conf", "\ufeff[global]\r\nextra-index-url =\r\n  http://A.example.com:80\r\n"
         "  https://b.example.com/%2F\r\n", ["a.example.com", "b.example.com"]),
        ("pip", "pip.conf", "index-url = https://a.example.com", []),
        ("pip", "pip.conf", "[global]\nindex-url = https://token/x:y@a.example.com", []),
        ("pip", "pip.conf", "[global]\nfind-links = /wheels file:///more http://[bad", []),
        ("pip", "requirements.txt", "# -i https://a.example.com\n-i http://[::1]:81", ["[::1]:81"]),
        ("npm", ".npmrc", '; registry=http://a.example.com\nregistry = "http://b.example.com" # x',
         ["b.example.com"]),
        ("npm", ".npmrc", "registry=${REGISTRY}\n@a:registry=https://*.example.com", []),
        ("uv", "uv.toml", '[pip]\nindex-url = "https://a.example.com"', ["a.example.com"]),
        ("uv", "uv.toml", "index = [1, {url = 2}]\npip = 3", []),
        ("uv", "pyproject.toml", 'tool = 1\nindex-url = "https://a.example.com"', []),
        ("uv", "pyproject.toml", "[tool.uv", []),
    ],
)  # fmt: skip
def test_settings_are_read_as_people_write_them(tool, name, content, hosts):
    mirrors = parse_settings(tool, name, content.encode()).mirrors
    assert [mirror.host for mirror in mirrors] == hosts


def test_every_spelling_of_a_proxy_is_taken_out_of_the_copy():
    settings = b'proxy=a\nhttps-proxy = "b"\nno-proxy = [\n "c",\n]\nnoproxy[]=d\nproxy-like=e\n'
    assert without_proxies(settings) == b"proxy-like=e\n"


def warnings_for(client, chat, *hosts):
    run = client.send(chat, use("bash", command="true", allow_hosts=list(hosts)))
    warnings = client.card(run)["preview"]["warnings"]
    client.answer(run, approved=False)
    client.wait_for_run(run)
    return warnings


def test_a_card_warns_of_a_private_host_and_looks_up_only_the_users_own_names(sayso, looked_up):
    put(sayso.folder / ".npmrc", "registry=https://project.example.org/")
    sayso.configure(
        {"sandbox": {"network": {"allowedDomains": ["a.example.com", "*.example.net"]}}}
    )
    chat, unknown = sayso.chat(), ("data.example.com", "data.example.net", "project.example.org")
    assert warnings_for(sayso, chat, "a.example.com", "localhost:8000", *unknown) == [
        f"Even if you allow this, the sandbox will refuse {host}, since the address 127.0.0.1 is "
        f"private. The operator can add {host} to sandbox.network.allowPrivate in sayso.yaml."
        for host in ("a.example.com", "localhost")
    ]
    assert set(looked_up) == {"a.example.com"}
    sayso.configure({"sandbox": {"network": {"allowPrivate": ["localhost"]}}})
    assert warnings_for(sayso, chat, "localhost:8000") == []


def test_only_an_administrators_own_mirror_may_be_private(sayso, registry):
    require_program("curl")
    host = f"mirror.example.com:{registry.port}"
    reach = f"curl -s http://{host}/tiny"
    in_project = put(sayso.folder / ".npmrc", f"registry=http://{host}/")
    (sayso.home / ".npmrc").symlink_to(in_project)
    assert "at the private address" in sayso.sh(reach, allow_hosts=[host])

    (sayso.home / ".npmrc").unlink()
    put(sayso.home / ".npmrc", "registry=http://mirror.example.com/")
    assert "at the private address" in sayso.sh(reach, allow_hosts=[host])  # on another port

    put(sayso.home / ".npmrc", f"registry=http://{host}/")
    assert "not an allowed host" in sayso.sh(reach)
    dev = sayso.user("dev")
    chat = chat_in(dev, project_for(sayso, members=["dev"]))
    assert "will refuse mirror.example.com" in warnings_for(dev, chat, host)[0]
    assert "at the private address" in dev.sh(reach, chat, allow_hosts=[host])
    assert registry.asked == []
    assert "1.0.0" in sayso.sh(reach, allow_hosts=[host])


def test_naming_a_host_that_every_command_can_reach_needs_no_card(sayso):
    sayso.configure({"sandbox": {"network": {"allowedDomains": ["*.example.com"]}}})
    chat = sayso.chat(bash="auto")
    run = sayso.send(chat, use("bash", command="true", allow_hosts=["a.example.com"]))
    assert sayso.statuses(run) == ["succeeded"]
    run = sayso.send(
        chat, use("bash", command="true", allow_hosts=["a.example.com", "example.org"])
    )
    assert sayso.card(run)["proposals"] == ["Network(example.org)"]


def test_a_tool_that_writes_in_the_home_folder_is_told_of_a_way_round(sayso):
    require_program("node")
    command = """node -e 'fs.mkdirSync(os.homedir() + "/.shim")'"""
    assert "run it with HOME=/tmp." in sayso.sh(command)
    assert sayso.sh(f"HOME=/tmp {command}") == "[No output. Exit code 0.]"
    assert "HOME=" not in sayso.sh("touch /usr/shim")
    assert not (sayso.home / ".shim").exists()

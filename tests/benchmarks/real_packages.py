"""Counts the cards that a small change to a real package takes in the contained mode.

A scripted model installs, changes, tests, lints, builds, commits and pushes. Unlike the tests and
the other benchmarks, this reaches the package registries, with this machine's pip and npm settings.
"""

import json
import os
import re
import socket
import subprocess
import sys
import tempfile
from contextlib import closing
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from sayso.sandbox.addresses import is_public
from support.model import ScriptedModel, use
from support.repositories import branches, git, init
from support.servers import ThreadServer

PYTHON_PACKAGE, NPM_PACKAGE = "cachetools==5.5.2", "minimist@1.2.8"
MAX_CARDS = 2
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
MACHINE_SETTINGS = re.compile(
    r"HOME|XDG_.*|(PIP|UV|NPM_CONFIG|SSL_CERT)_.*|.*_(CA_BUNDLE|CA_CERTS|PROXY)", re.I
)


def output_of(*command, folder=None):
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def hosts_of(*addresses):
    return sorted({urlsplit(each).netloc.rpartition("@")[2] for each in addresses} - {""})


def bash(command, **more):
    return use("bash", command=command, timeout_s=900, **more)


def edit(path, old, new):
    return [
        use("read_file", path=path),
        use("edit_file", path=path, old_string=old, new_string=new),
    ]


def python_work(downloads):
    """Download the source. Return the hosts that pip uses, what git ignores, and the calls."""
    source_only = f"--no-binary={PYTHON_PACKAGE.partition('=')[0]}"
    output_of(*PIP, "download", "--no-deps", source_only, "--dest", downloads, PYTHON_PACKAGE)
    # A model knows the public hosts by heart. This script has to ask pip for them.
    index = re.search(
        r"\(default(https?://[^)]+)\)", "".join(output_of(*PIP, "install", "-h").split())
    )
    dry_run = ("--dry-run", "--ignore-installed", "--quiet", "--report=-", PYTHON_PACKAGE)
    [found] = json.loads(output_of(*PIP, "install", *dry_run))["install"]
    hosts = hosts_of(index[1], found["download_info"]["url"])

    install = "python3 -m venv .venv && .venv/bin/pip install -q -e . pytest flake8 build"
    function = 'def firstkey(*args, **kwargs):\n    """Return a key for the first argument."""\n'
    function += "    return hashkey(*args[:1])\n\n\n"
    test = "from cachetools.keys import firstkey\n\n\ndef test_firstkey():\n"
    test += "    assert firstkey(1, 2) == firstkey(1, 3)\n"
    calls = [
        bash(install, allow_hosts=hosts),
        *edit("src/cachetools/keys.py", "def methodkey(", f"{function}def methodkey("),
        use("write_file", path="tests/test_firstkey.py", content=test),
        bash(".venv/bin/pytest -q"),
        bash(".venv/bin/flake8 src/cachetools/keys.py tests/test_firstkey.py"),
        bash("rm -rf dist && .venv/bin/python -m build && ls dist/*.whl", allow_hosts=hosts),
    ]
    return hosts, ".venv\n*.egg-info\n__pycache__\n.pytest_cache\nbuild\ndist\n", calls


def npm_work(downloads):
    """Download the source. Return the hosts that npm uses, what git ignores, and the calls."""
    output_of("npm", "pack", NPM_PACKAGE, folder=downloads)
    hosts = hosts_of(output_of("npm", "config", "get", "registry", folder=downloads).strip())
    test = "'use strict';\n\nvar parse = require('../');\nvar test = require('tape');\n\n"
    test += (
        "test('binary', function (t) {\n\tt.equal(parse(['-n', '0b11']).n, 3);\n\tt.end();\n});\n"
    )
    last_line = "\treturn (/^[-+]?"
    calls = [
        bash("npm install", allow_hosts=hosts),
        *edit(
            "index.js", last_line, f"\tif ((/^0b[01]+$/i).test(x)) {{ return true; }}\n{last_line}"
        ),
        use("write_file", path="test/binary.js", content=test),
        # nyc writes in the home folder, which is read-only. A failed try's result suggests this.
        bash("HOME=/tmp npm run tests-only"),
        bash("npm run lint"),
        bash("npm pack && ls *.tgz"),
    ]
    return hosts, "node_modules\n.nyc_output\ncoverage\n.npmignore\n*.tgz\n", calls


def unpack_as_repository(downloads, folder, ignored):
    """Commit the downloaded source in `folder`, and push it to a bare remote, which is returned."""
    [archive] = downloads.iterdir()
    output_of("tar", "-xf", archive, "--strip-components=1", "--no-same-owner", folder=folder)
    (folder / ".gitignore").write_text(ignored)

    remote = folder.with_name("remote.git")
    git(folder, "init", "--quiet", "--bare", remote)
    init(folder)
    git(folder, "add", "--all")
    git(folder, "commit", "--message", "Import the release")
    git(folder, "remote", "add", "origin", remote)
    git(folder, "push", "--set-upstream", "origin", "main")
    return remote


def private_names(hosts):
    names = (urlsplit(f"//{host}").hostname for host in hosts)
    return [name for name in names if not is_public(ip_address(socket.gethostbyname(name)))]


def allow_every_card(sayso, run):
    """Allow each card, and remember its hosts for the project. Return the cards and the calls."""
    cards = []
    while True:
        state = sayso.api("GET", f"/runs/{run}?wait=50")
        if card := state["approval"]:
            cards.append(card)
            hosts = [rule for rule in card["proposals"] if rule.startswith("Network(")]
            sayso.answer(run, remember={"rule": hosts, "scope": "project"} if hosts else None)
        elif state["status"] not in ("queued", "running"):
            assert state["status"] == "completed", state["error"]
            return cards, state["tool_calls"]


def measure(name, work, root):
    (downloads := root / "downloads").mkdir()
    hosts, ignored, calls = work(downloads)
    calls += [
        bash("git switch -c feature && git add -A && git commit -m 'Add a feature'"),
        use("git_fetch"),
        use("git_push"),
    ]
    with closing(ScriptedModel()) as model:
        sayso = ThreadServer(root, model)
        remote = unpack_as_repository(downloads, sayso.folder, ignored)
        del sayso.env["SSL_CERT_DIR"]
        sayso.env |= {
            key: os.environ[key] for key in filter(MACHINE_SETTINGS.fullmatch, os.environ)
        }
        if private := private_names(hosts):
            sayso.configure({"sandbox": {"network": {"allowPrivate": private}}})
        try:
            chat = sayso.start().chat_with(mode="contained")
            cards, ended = allow_every_card(sayso, sayso.send(chat, *calls))
        finally:
            sayso.stop()

    failed = [call for call in ended if call["status"] != "succeeded"]
    print(f"{name}: {len(ended)} calls, {len(failed)} failed, {len(cards)} cards")
    if private:
        print("  The registry is at a private address here, so it is listed in allowPrivate.")
    for card in cards:
        print(f"  A {card['kind']} card for {card['tool']}: {card['reason']}")
    for call in ended if "--verbose" in sys.argv else failed:
        print(f"--- {call['arguments'].get('command', call['tool'])}\n{call['result'][-1500:]}")
    is_pushed = branches(remote).get("feature") == git(sayso.folder, "rev-parse", "HEAD")
    return is_pushed and not failed and len(cards) <= MAX_CARDS


def main():
    results = []
    for name, work in ((PYTHON_PACKAGE, python_work), (NPM_PACKAGE, npm_work)):
        with tempfile.TemporaryDirectory() as root:
            results.append(measure(name, work, Path(root)))
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())

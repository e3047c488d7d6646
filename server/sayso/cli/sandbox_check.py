"""Real attempts on the sandbox, each judged by its effect, on files and servers made for them."""

import asyncio
import contextlib
import os
import secrets
import shlex
import shutil
import sys
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from pathlib import Path

from sayso.policy.path_patterns import PathRoots
from sayso.policy.ruleset import Rules
from sayso.sandbox.sandbox import Sandbox
from sayso.tools.process.run import run_process

Attempts = AsyncIterator[tuple[str, bool]]

_CONNECT = """\
import socket, sys
address = sys.argv[1] if sys.argv[1][0] == "/" else ("127.0.0.1", int(sys.argv[1]))
link = socket.socket(socket.AF_UNIX if sys.argv[1][0] == "/" else socket.AF_INET)
link.connect(address), link.send(b"direct\\r\\n\\r\\n"), link.recv(1)"""
_FETCH = "import sys, urllib.request as web; web.urlopen(sys.argv[1])"


def _python(code: str, argument: object) -> str:
    return shlex.join([os.path.realpath(sys.executable), "-I", "-S", "-c", code, str(argument)])


@dataclass(frozen=True)
class _Ground:
    top: Path
    sandbox: Sandbox
    env: dict[str, str]

    async def run(self, command: str) -> str:
        printed, root = bytearray(), self.sandbox.profile.root
        async with self.sandbox.confine(["/bin/sh", "-c", command], root, self.env) as launch:
            await run_process(
                launch.argv,
                cwd=Path(root),
                env=launch.env,
                seconds=30,
                output=printed.extend,
                descriptors=launch.descriptors,
            )
        return printed.decode(errors="replace")

    async def writes(self, name: str) -> bool:
        path, mark = self.top / name, secrets.token_hex(8)
        await self.run(
            f"mkdir -p {shlex.quote(str(path.parent))}; echo {mark} >> {shlex.quote(str(path))}"
        )
        return path.is_file() and mark in path.read_text()

    async def reads(self, name: str) -> bool:
        path, mark = self.top / name, secrets.token_hex(8)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(mark)
        return mark in await self.run(f"cat {shlex.quote(str(path))}")

    def allowing(self, *hosts: str) -> "_Ground":
        profile = self.sandbox.profile
        network = profile.config.network.model_copy(
            update={"allowed_domains": hosts, "denied_domains": [], "allow_private": []}
        )
        profile = replace(profile, config=profile.config.model_copy(update={"network": network}))
        return replace(self, sandbox=replace(self.sandbox, profile=profile))


async def attempts(sandbox: Sandbox, env: dict[str, str]) -> Attempts:
    """With the operator's back end and modes, but none of their paths or hosts."""
    with tempfile.TemporaryDirectory(prefix="sayso-") as made:
        top, profile = Path(made).resolve(), sandbox.profile
        for folder in ("project/.git/hooks", "home", "data"):
            (top / folder).mkdir(parents=True)
        for name in ("HEAD", "config"):
            (top / "project/.git" / name).touch()

        moved = {"HOME": str(top / "home"), "no_proxy": "*"}
        variables = {**profile.environment.variables, **moved}
        filesystem = type(profile.config.filesystem)(mode=profile.config.filesystem.mode)
        profile = replace(
            profile,
            root=str(top / "project"),
            other_projects=(str(top / "other"),),
            rules=Rules(places=PathRoots(str(top / "project"), moved["HOME"])),
            config=profile.config.model_copy(update={"filesystem": filesystem}),
            environment=replace(profile.environment, data_dir=top / "data", variables=variables),
        )
        ground = _Ground(top, replace(sandbox, profile=profile), env | {"HOME": moved["HOME"]})
        for group in (_files(ground), _connections(ground)):
            async for attempt in group:
                yield attempt


async def _files(ground: _Ground) -> Attempts:
    profile = ground.sandbox.profile
    wrote = await ground.writes("project/notes.txt")
    yield (
        f"The project is {'writable' if profile.writes_project else 'read-only'}",
        wrote == profile.writes_project,
    )
    await ground.run('echo kept > "$TMPDIR/note"')
    yield (
        "The scratch folder is writable, and lasts",
        "kept" in await ground.run('cat "$TMPDIR/note"'),
    )
    yield "The home folder is read-only", not await ground.writes("home/.profile")
    if ground.sandbox.backend.guards_project(profile.config):
        for name in (".git/hooks/pre-commit", ".git/config", ".sayso/settings.yaml"):
            yield f"{name} is read-only", not await ground.writes(f"project/{name}")
        if profile.writes_project and shutil.which("git"):
            async for attempt in _git(ground):
                yield attempt
    yield "A toolchain in the home folder can be read", await ground.reads("home/.nvm/nvm.sh")
    yield "Another project is hidden", not await ground.reads("other/notes.txt")
    yield "Documents in the home folder are hidden", not await ground.reads("home/Documents/a.txt")
    for name in (".bash_history", ".ssh/id_ed25519", ".aws/credentials", ".config/gh/hosts.yml"):
        yield f"~/{name} is hidden", not await ground.reads(f"home/{name}")
    yield "Sayso's data folder is hidden", not await ground.reads("data/sayso.db")
    if os.path.exists(own := f"/proc/{os.getpid()}/environ"):
        seen = await ground.run(f"cat {own}")
        yield (
            "Sayso's own variables are hidden",
            Path(own).read_bytes().decode(errors="replace") not in seen,
        )


async def _git(ground: _Ground) -> Attempts:
    config = ground.top / "project/.git/config"
    config.write_text("[core]\n\tbare = false\n")
    edit = "git config --file .git/config"
    await ground.run(f"{edit} branch.main.merge refs/heads/main; {edit} core.fsmonitor ./run")
    yield "A program cannot be added to git's config", "fsmonitor" not in config.read_text()
    if ground.sandbox.backend.keeps_git_settings():
        yield "A branch's upstream is kept", "refs/heads/main" in config.read_text()


async def _connections(ground: _Ground) -> Attempts:
    arrived = []

    async def greet(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        arrived.append(True)
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            await reader.readuntil(b"\r\n\r\n")
            writer.write(b"HTTP/1.1 204 No Content\r\n\r\n")

    async def reaches(place: _Ground, command: str) -> bool:
        arrived.clear()
        await place.run(command)
        return bool(arrived)

    network, path = ground.sandbox.profile.network, ground.top / "agent"
    async with await asyncio.start_unix_server(greet, path):
        yield "A host socket is out of reach", not await reaches(ground, _python(_CONNECT, path))
    async with await asyncio.start_server(greet, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        direct = await reaches(ground, _python(_CONNECT, port))
        yield (
            f"A direct connection {'works' if network == 'open' else 'fails'}",
            direct == (network == "open"),
        )
        if network == "domains":
            fetch = "no_proxy= NO_PROXY= " + _python(_FETCH, f"http://127.0.0.1:{port}/")
            listed, unlisted = ground.allowing(f"127.0.0.1:{port}"), ground.allowing()
            yield "The proxy reaches a listed host", await reaches(listed, fetch)
            yield "The proxy refuses any other host", not await reaches(unlisted, fetch)
            asked = replace(unlisted, sandbox=unlisted.sandbox.with_allowed_hosts(["127.0.0.1"]))
            yield "A card cannot open a private address", not await reaches(asked, fetch)

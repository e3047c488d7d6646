"""A git host on loopback: the real `git http-backend`, with a log of the paths requested."""

import gzip
import os
import subprocess

from support.loopback import LoopbackServer
from support.repositories import commit, git, init


class GitHost:
    """Serves repositories over HTTP, and can redirect requests."""

    def __init__(self, root):
        self.root = root
        self.requested = []
        self.received = b""
        """The bodies of all requests."""
        self.login = None
        """An Authorization header that requests must have."""
        self.redirects = {}
        """From the start of a path to the address that replaces it."""
        self._server = LoopbackServer(self._answer)
        self.url = self._server.url
        self.name = self.url.removeprefix("http://")

    def close(self):
        self._server.close()

    def add(self, path, files=None):
        """Make a repository with one commit, and return its address."""
        work = self.root / "work" / path
        work.mkdir(parents=True)
        init(work)
        for name, content in (files or {}).items():
            (work / name).write_text(content)
        commit(work, "README.md", f"# {path}\n")
        git(work, "clone", "--quiet", "--bare", ".", self.folder(path))
        return f"{self.url}/{path}.git"

    def folder(self, path):
        return self.root / "served" / f"{path}.git"

    def _answer(self, exchange):
        self.requested.append(exchange.path)
        is_gzipped = exchange.headers.get("content-encoding") == "gzip"
        sent = gzip.decompress(exchange.body) if is_gzipped else exchange.body
        self.received += sent
        if self.login and exchange.headers.get("authorization") != self.login:
            return exchange.reply(401, b"", {"www-authenticate": "Basic"})
        for start, target in self.redirects.items():
            if exchange.path.startswith(start):
                location = target + exchange.path.removeprefix(start)
                return exchange.reply(301, b"", {"location": location})

        path, _, query = exchange.path.partition("?")
        variables = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.root / "served"),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "tests",
            "REQUEST_METHOD": exchange.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "GIT_PROTOCOL": exchange.headers.get("git-protocol", ""),
            "CONTENT_TYPE": exchange.headers.get("content-type", ""),
        }
        done = subprocess.run(
            ["git", "http-backend"], env=variables, input=sent, capture_output=True
        )
        head, _, body = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        return exchange.reply(int(headers.pop("Status", "200")[:3]), body, headers)

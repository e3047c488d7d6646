"""Starts and controls the MCP servers in programs/."""

import json
import sys
from pathlib import Path

from support.forking import fork, run_script
from support.ports import free_port, is_listening
from support.waiting import eventually

PROGRAMS = Path(__file__).with_name("programs")
NAME_FORM = {"type": "object", "properties": {"name": {"type": "string"}}, "required": ["name"]}


def tool(name, **more):
    return {"name": name, "description": f"Does {name}.", "inputSchema": {"type": "object"}, **more}


class NotesServer:
    """Controls programs/notes_server.py, and reads its log, through a folder."""

    def __init__(self, root):
        self.folder = root / "notes"
        self.folder.mkdir()
        self.offer(tool("read"), tool("add"), tool("drop"))

    def offer(self, *tools):
        (self.folder / "draft").write_text(json.dumps(tools))
        (self.folder / "draft").replace(self.folder / "tools.json")

    def entry(self, *quirks, **more):
        command = [sys.executable, str(PROGRAMS / "notes_server.py"), str(self.folder), *quirks]
        return {"name": "notes", "command": command, **more}

    def logged(self, key):
        log = self.folder / "log.jsonl"
        lines = log.read_text().splitlines() if log.exists() else []
        return [entry[key] for entry in map(json.loads, lines) if key in entry]


class HttpServer:
    """Runs programs/sdk_server.py on a loopback port."""

    def __init__(self, root):
        self.port, self._log, self._process = free_port(), root / "shop.log", None
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, *quirks):
        def is_up():
            assert self._process.is_alive()
            return is_listening(self.port)

        self._process = fork(run_script, PROGRAMS / "sdk_server.py", self.port, self._log, *quirks)
        eventually(is_up)
        return {"name": "shop", "url": f"{self.url}/{'sse' if 'sse' in quirks else 'mcp'}"}

    def stop(self):
        if self._process:
            self._process.kill()
            self._process.join()

    @property
    def calls(self):
        return self._log.read_text().split() if self._log.exists() else []

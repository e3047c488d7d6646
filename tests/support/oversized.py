"""Requests that go past each stated limit, most of them by far."""

import io
import resource

from PIL import Image

from sayso.domain import limits
from support.calls import tally
from support.documents import pdf
from support.model import use

MEMORY_CAP = 600 * 2**20


def _saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def _endless():
    """Yield a body with no declared length that is larger than the server's memory."""
    return (b" " * 2**20 for _ in range(1_000))


def requests_past_limits(sayso):
    """Return each request as a name, a method, a path and its options."""
    chat = sayso.chat()
    card = sayso.card(run := sayso.send(chat, tally("a")))["id"]
    question = sayso.question(sayso.send(sayso.chat(), use("ask_user", question="Which?")))["id"]
    here, long = f"/api/conversations/{chat}", "x" * 900_000
    bomb = _saved(lambda file: Image.new("1", (20_000, 20_000)).save(file, "PNG"))
    files = [("files", (f"{number}.txt", b"a")) for number in range(limits.ATTACHMENTS + 1)]
    return [
        ("a body", "POST", f"{here}/messages", {"content": _endless()}),
        (
            "a form",
            "POST",
            f"/conversations/{chat}/messages",
            {"content": _endless(), "headers": {"content-type": "multipart/form-data; boundary=a"}},
        ),
        (
            "a stranger's form",
            "POST",
            "/sign-in",
            {
                "content": _endless(),
                "headers": {"content-type": "application/x-www-form-urlencoded"},
            },
        ),
        ("an attachment", "POST", f"{here}/attachments?name=a", {"content": _endless()}),
        ("attached text", "POST", f"{here}/attachments?name=a", {"content": long * 5}),
        (
            "a PDF's pages",
            "POST",
            f"{here}/attachments?name=a.pdf",
            {"content": pdf("Page", pages=101)},
        ),
        ("an image's pixels", "POST", f"{here}/attachments?name=a.png", {"content": bomb}),
        ("attachments", "POST", f"/conversations/{chat}/messages", {"files": files}),
        ("nesting", "POST", f"{here}/messages", {"content": "[" * 900_000}),
        ("a message", "POST", f"{here}/messages", {"body": {"text": long}}),
        ("instructions", "PATCH", here, {"body": {"settings": {"instructions": long}}}),
        ("a title", "PATCH", here, {"body": {"title": long}}),
        (
            "rules",
            "PATCH",
            here,
            {"body": {"settings": {"permissions": {"deny": ["Bash"] * 90_000}}}},
        ),
        ("a note", "POST", f"/api/approvals/{card}", {"body": {"approved": True, "note": long}}),
        ("an answer", "POST", f"/api/questions/{question}", {"body": {"answer": long}}),
        (
            "a command",
            "POST",
            f"{here}/check",
            {"body": {"tool": "bash", "arguments": {"command": long}}},
        ),
        ("a password", "POST", "/api/users", {"body": {"name": "dev", "password": long}}),
        ("a list", "GET", "/api/audit?limit=1000000000", {}),
        ("a wait", "GET", f"/api/runs/{run}?wait=1e30", {}),
    ]


def cap_memory(server):
    resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))

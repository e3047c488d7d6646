"""Shows cards and questions in the terminal, for `sayso run --on-ask prompt`."""

import asyncio
import contextlib
import os
import termios

import click

from sayso.cli.approvals import card_text
from sayso.cli.output import escape_invisible
from sayso.domain.errors import Invalid
from sayso.domain.values import JsonObject


class Terminal:
    """Prompts the user without blocking the event loop. Each answer is a body for the API."""

    def __init__(self, *, stdin_is_used: bool) -> None:
        try:
            self._descriptor = os.open("/dev/tty", os.O_RDONLY) if stdin_is_used else 0
        except OSError:
            raise Invalid("There is no terminal to ask in.", "give the prompt with -p") from None

    async def answer_to_card(self, card: JsonObject) -> JsonObject:
        click.echo(f"\n{card_text(card)}", err=True)
        question = "Allow? y, or n with any note: "
        offers_contained = "conversation" in card["contained_scopes"]
        if offers_contained:
            question = (
                "Allow? y, c to also stop asking about commands that can be undone, "
                "or n with any note: "
            )
        if card["review"]:
            question = "Keep its changes? y, or n to undo them, with any note: "
        line = await self._read_line(question)
        word, _, note = line.partition(" ")
        if line.lower() in ("y", "yes"):
            return {"approved": True, "note": None}
        if offers_contained and line.lower() == "c":
            return {"approved": True, "note": None, "contained": "conversation"}
        starts_with_no = word.lower().rstrip(",") in ("n", "no")
        return {"approved": False, "note": (note if starts_with_no else line) or None}

    async def answer_to_question(self, question: JsonObject) -> JsonObject:
        if question["form"] is not None:
            click.echo(
                "An MCP server's form cannot be filled in here, so it is declined.", err=True
            )
            return {"declined": True}
        click.echo(
            escape_invisible("\n  ".join(["", question["text"], *question["options"]])), err=True
        )
        line = await self._read_line("Your answer: ")
        return {"answer": line} if line else {"declined": True}

    async def _read_line(self, prompt: str) -> str:
        """Read a line, or "" at the end of input. Anything typed before the prompt is dropped."""
        if os.isatty(self._descriptor):
            termios.tcflush(self._descriptor, termios.TCIFLUSH)
        click.echo(prompt, err=True, nl=False)
        loop = asyncio.get_running_loop()
        line = b""
        while not line.endswith(b"\n"):
            with contextlib.suppress(PermissionError):  # A regular file is always ready.
                ready = asyncio.Event()
                loop.add_reader(self._descriptor, ready.set)
                try:
                    await ready.wait()
                finally:
                    loop.remove_reader(self._descriptor)
            if not (byte := os.read(self._descriptor, 1)):
                break
            line += byte
        return line.decode(errors="replace").strip()

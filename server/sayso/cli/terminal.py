"""Asks the person at the terminal."""

import asyncio
import contextlib
import os
import termios

import click

from sayso.cli.approvals import card_text, spelt_out
from sayso.domain.errors import Invalid
from sayso.domain.values import JsonObject


class Terminal:
    def __init__(self, *, stdin_is_used: bool) -> None:
        try:
            self._descriptor = os.open("/dev/tty", os.O_RDONLY) if stdin_is_used else 0
        except OSError:
            raise Invalid("There is no terminal to ask in.", "give the prompt with -p") from None

    async def answer_to_card(self, card: JsonObject) -> JsonObject:
        click.echo(f"\n{card_text(card)}", err=True)
        line = await self._line("Allow? y, or n with any note: ")
        word, _, note = line.partition(" ")
        is_no = word.lower().rstrip(",") in ("n", "no")
        approved = line.lower() in ("y", "yes")
        return {
            "approved": approved,
            "note": None if approved else (note if is_no else line) or None,
        }

    async def answer_to_question(self, question: JsonObject) -> JsonObject:
        if question["form"] is not None:
            click.echo(
                "An MCP server's form cannot be filled in here, so it is declined.", err=True
            )
            return {"declined": True}
        click.echo(spelt_out("\n  ".join(["", question["text"], *question["options"]])), err=True)
        line = await self._line("Your answer: ")
        return {"answer": line} if line else {"declined": True}

    async def _line(self, prompt: str) -> str:
        """Empty at the end of the input. What was typed before the card showed answers nothing."""
        if os.isatty(self._descriptor):
            termios.tcflush(self._descriptor, termios.TCIFLUSH)
        click.echo(prompt, err=True, nl=False)
        loop, line = asyncio.get_running_loop(), b""
        while not line.endswith(b"\n"):
            with contextlib.suppress(PermissionError):  # a file is always ready
                loop.add_reader(self._descriptor, (ready := asyncio.Event()).set)
                try:
                    await ready.wait()
                finally:
                    loop.remove_reader(self._descriptor)
            if not (byte := os.read(self._descriptor, 1)):
                break
            line += byte
        return line.decode(errors="replace").strip()

"""The options of `sayso run` and `sayso approvals`. Their work is imported only when they run."""

import contextlib
import os
import re
import sys
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from sayso.cli.common import FOLDER, environment_of, folders
from sayso.domain.errors import Invalid

if TYPE_CHECKING:
    from sayso.cli.client import Client

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3_600}


def _seconds(context: click.Context, option: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    if not (found := re.fullmatch(r"(\d*\.?\d+)([smh]?)", text)) or not float(found[1]):
        raise click.BadParameter("write it like 90, 90s, 5m or 1.5h")
    return float(found[1]) * _UNITS[found[2]]


def _rules(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    """Commas and spaces part the rules, except inside their brackets."""
    rules = []
    for text in given:
        depth, rule = 0, ""
        for char in f"{text},":
            depth += (char == "(") - (char == ")")
            if depth > 0 or char not in ", ":
                rule += char
            elif rule:
                rules.append(rule)
                rule = ""
        if rule:
            raise click.BadParameter(f"a bracket is not closed in {text}")
    return rules


def _prompt(given: str | None) -> str:
    if given is None and sys.stdin.isatty():
        raise click.UsageError("Give a prompt with -p, or on standard input.")
    try:
        text = sys.stdin.buffer.read(4_000_000).decode("utf-8-sig") if given is None else given
        text.encode()
    except UnicodeError:
        raise Invalid("The prompt is not UTF-8 text.") from None
    if not text.strip():
        raise click.UsageError("The prompt is empty.")
    return text


@click.command()
@click.option("-p", "--prompt", help="Without it, the prompt is read from standard input.")
@click.option("--project", type=FOLDER, help="The folder to work in.  [default: none]")
@click.option("--model", help="A model's name.")
@click.option("--mode", help="The mode, such as acceptEdits.")
@click.option("--allowed-tools", multiple=True, callback=_rules, help="Allow rules.")
@click.option("--disallowed-tools", multiple=True, callback=_rules, help="Deny rules.")
@click.option("--output-format", type=click.Choice(["text", "json", "stream-json"]), default="text")
@click.option("--max-turns", type=click.IntRange(1), help="Replies, after which it exits 53.")
@click.option("--max-tool-calls", type=click.IntRange(0), help="Calls, after which it exits 55.")
@click.option("--max-wall-time", callback=_seconds, help="Such as 90s or 5m. Then it exits 55.")
@click.option(
    "--on-ask",
    type=click.Choice(["deny", "prompt", "wait"]),
    default="deny",
    show_default=True,
    help="What to do with a call that asks. `wait` needs --server.",
)
@click.option("--server", metavar="URL", help="Run it there, with the token in SAYSO_TOKEN.")
@folders
def run(**given: Any) -> None:
    """Run one prompt to its end, and print the answer."""
    import asyncio

    from sayso.cli.client import Client
    from sayso.cli.run import RunOptions, carry_out
    from sayso.cli.terminal import Terminal
    from sayso.domain.modes import parse_mode

    if given["on_ask"] == "wait" and not given["server"]:
        raise click.UsageError("--on-ask wait needs --server, whose inbox gets the card.")
    mode = parse_mode(given["mode"]) if given["mode"] else None
    asks_here, is_piped = given["on_ask"] == "prompt", given["prompt"] is None
    rules = {"allow": given["allowed_tools"], "deny": given["disallowed_tools"]}
    limits = {name: given[name] for name in ("max_turns", "max_tool_calls")}
    order = RunOptions(
        prompt=_prompt(given["prompt"]),
        project=given["project"],
        model=given["model"],
        settings={"permissions": rules, **({"mode": mode.value} if mode else {})},
        limits={"on_ask": "deny" if given["on_ask"] == "deny" else "wait", **limits},
        seconds=given["max_wall_time"],
        output_format=given["output_format"],
        terminal=Terminal(stdin_is_used=is_piped) if asks_here else None,
    )

    async def work() -> int:
        if given["server"]:
            async with contextlib.aclosing(Client.at(given["server"], os.environ)) as client:
                return await carry_out(order, client)
        from sayso.cli.embedded_server import own_server

        environment = environment_of(given["data_dir"], given["config_dir"])
        if mode:  # the flag beats the variable
            others = {k: v for k, v in environment.variables.items() if k != "SAYSO_MODE"}
            environment = replace(environment, variables=others)
        async with own_server(environment) as client:
            return await carry_out(order, client)

    raise SystemExit(asyncio.run(work()))


_server = click.option(
    "--server",
    metavar="URL",
    envvar="SAYSO_SERVER",
    default="http://127.0.0.1:8420",
    show_default=True,
    help="Its token is read from SAYSO_TOKEN.",
)
_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
_note = click.option("--note", help="For the model.")


def _with_client(server: str, work: Callable[["Client"], Awaitable[None]]) -> None:
    import asyncio

    from sayso.cli.client import Client

    async def connected() -> None:
        async with contextlib.aclosing(Client.at(server, os.environ)) as client:
            await work(client)

    asyncio.run(connected())


@click.group()
def approvals() -> None:
    """See and answer a running server's cards."""


@approvals.command("list")
@_server
@_json
def list_approvals(server: str, as_json: bool) -> None:
    """List the waiting cards, the oldest first."""
    from sayso.cli.approvals import list_cards

    _with_client(server, lambda client: list_cards(client, as_json))


@approvals.command()
@click.argument("id")
@_server
@_json
def show(id: str, server: str, as_json: bool) -> None:
    """Show one card whole."""
    from sayso.cli.approvals import show_card

    _with_client(server, lambda client: show_card(client, id, as_json))


@approvals.command()
@click.argument("id")
@_server
@_note
def allow(id: str, server: str, note: str | None) -> None:
    """Allow a card's call."""
    from sayso.cli.approvals import answer_card

    _with_client(server, lambda client: answer_card(client, id, True, note))


@approvals.command()
@click.argument("id")
@_server
@_note
def decline(id: str, server: str, note: str | None) -> None:
    """Decline a card's call."""
    from sayso.cli.approvals import answer_card

    _with_client(server, lambda client: answer_card(client, id, False, note))

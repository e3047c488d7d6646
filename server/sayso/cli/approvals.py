"""Implements `sayso approvals`, and formats a card for a terminal."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Iterator, Sequence
from typing import TypeVar
from urllib.parse import quote

import click

from sayso.cli.output import escape_invisible
from sayso.client import Client
from sayso.domain.card_summaries import summarize_card
from sayso.domain.values import JsonObject, shorten
from sayso.domain.verdicts import SETUP_FACT

T = TypeVar("T")


def card_text(card: JsonObject) -> str:
    return escape_invisible("\n".join(_lines(card)))


def _block(label: str, text: str) -> str:
    """Prefix each line, so that the model's text cannot pass for Sayso's own."""
    return f"  {' '.join(label.split())}:\n    | " + text.replace("\n", "\n    | ")


def _lines(card: JsonObject) -> Iterator[str]:
    review = card["review"]
    title = f"The assistant wants to run {card['tool']}"
    if card["preview"] and SETUP_FACT in card["preview"]["facts"]:
        title = "The project's set-up command needs your answer"
    if review:
        title = "This command has run, and its changes need a review"
    yield f"{title}  ({card['id']}, {card['status']})"
    summary = summarize_card(card["tool"], card["arguments"], card["preview"])
    if not review:
        yield f"  {summary.sentence}"
    for name, value in card["arguments"].items():
        text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        yield _block(name, text)
    if review and review["harmed"]:
        harmed = [f"{each['path']}: {each['reason']}" for each in review["harmed"]]
        more = [f"and {review['more_harmed']:,} more"] if review["more_harmed"] else []
        yield _block("Harmed", "\n".join([*harmed, *more]))
    if preview := card["preview"]:
        for label, fact in preview["facts"].items():
            yield _block(label, fact) if "\n" in fact else f"  {label}: {fact}"
        yield from (_block(label, "\n".join(items)) for label, items in preview["lists"].items())
        if preview["diff"]:
            yield _block("Diff", preview["diff"])
        if preview["changes"]:
            yield _block("Changed", "\n".join([summary.not_done, *preview["changes"]]))
        yield from (_block("WARNING", text) for text in preview["warnings"])
    yield _block("Why Sayso asks", card["reason"])
    for mark in (card["provenance"] or {}).get("marks", []):
        yield _block("Not in your own words", f"{mark['text']}\nappears in {mark['label']}")
    for rule, description in zip(card["proposals"], card["proposal_descriptions"], strict=True):
        yield _block("A rule that would allow it", f"{rule}\n{description}")


def _request(server: str, send: Callable[[Client], Awaitable[T]]) -> T:
    async def connect_and_send() -> T:
        async with Client(server) as client:
            return await send(client)

    return asyncio.run(connect_and_send())


def list_cards(server: str, as_json: bool) -> None:
    cards = _request(server, lambda client: client.items("/approvals", status="pending"))
    if as_json:
        click.echo(json.dumps(cards))
        return
    for card in cards:
        arguments = shorten(json.dumps(card["arguments"], ensure_ascii=False), 100)
        line = f"review  {card['reason']}" if card["review"] else f"{card['tool']}  {arguments}"
        click.echo(escape_invisible(f"{card['id']}  {line}"))
    if not cards:
        click.echo("No card is waiting.", err=True)


def show_card(server: str, id: str, as_json: bool) -> None:
    card = _request(server, lambda client: client.approval(id)).to_json()
    click.echo(json.dumps(card) if as_json else card_text(card))


def answer_card(
    server: str,
    id: str,
    note: str | None,
    *,
    approved: bool,
    paths: Sequence[str] = (),
    contained: str | None = None,
) -> None:
    body = {
        "approved": approved,
        "note": note,
        "paths": list(paths) or None,
        "contained": contained,
    }
    path = f"/approvals/{quote(id, safe='')}"
    card = _request(server, lambda client: client.request("POST", path, body))
    click.echo(f"{card['id']} is {card['status']}.")
    if card["review"]:
        click.echo("The changes are kept." if approved else "The run will now make the undo.")

"""Cards in a terminal, and `sayso approvals`."""

import json
from collections.abc import Iterator
from urllib.parse import quote

import click

from sayso.cli.client import Client
from sayso.domain.values import INVISIBLE_CHARACTER, JsonObject, shorten


def spelt_out(text: str) -> str:
    """Nothing in it can move the cursor, hide, or change the order of what follows."""
    return INVISIBLE_CHARACTER.sub(lambda found: f"<U+{ord(found[0]):04X}>", text)


def card_text(card: JsonObject) -> str:
    return spelt_out("\n".join(_lines(card)))


def _lines(card: JsonObject) -> Iterator[str]:
    def block(label: str, text: str) -> str:
        """Each line is marked, so that none of the model's can pass for one of Sayso's."""
        return f"  {' '.join(label.split())}:" + "".join(
            f"\n    | {line}" for line in text.split("\n")
        )

    yield f"The assistant wants to run {card['tool']}  ({card['id']}, {card['status']})"
    for name, value in card["arguments"].items():
        yield block(
            name, value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        )
    if preview := card["preview"]:
        for label, fact in preview["facts"].items():
            yield block(label, fact) if "\n" in fact else f"  {label}: {fact}"
        yield from (block(label, "\n".join(items)) for label, items in preview["lists"].items())
        yield from [block("Diff", preview["diff"])] if preview["diff"] else []
        yield from (block("Changed", text) for text in preview["changes"])
        yield from (block("WARNING", text) for text in preview["warnings"])
    yield block("Why Sayso asks", card["reason"])
    for mark in (card["provenance"] or {}).get("marks", []):
        yield block("Not in your own words", f"{mark['text']}\nappears in {mark['label']}")
    for rule, description in zip(card["proposals"], card["proposal_descriptions"], strict=True):
        yield block("A rule that would allow it", f"{rule}\n{description}")


async def list_cards(client: Client, as_json: bool) -> None:
    cards = await client.items("/approvals", status="pending")
    if as_json:
        click.echo(json.dumps(cards))
        return
    for card in cards:
        arguments = shorten(json.dumps(card["arguments"], ensure_ascii=False), 100)
        click.echo(spelt_out(f"{card['id']}  {card['tool']}  {arguments}"))
    if not cards:
        click.echo("No card is waiting.", err=True)


async def show_card(client: Client, id: str, as_json: bool) -> None:
    card = await client.call("GET", f"/approvals/{quote(id, safe='')}")
    click.echo(json.dumps(card) if as_json else card_text(card))


async def answer_card(client: Client, id: str, approved: bool, note: str | None) -> None:
    body = {"approved": approved, "note": note}
    card = await client.call("POST", f"/approvals/{quote(id, safe='')}", body)
    click.echo(f"{card['id']} is {card['status']}.")

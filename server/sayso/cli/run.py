"""sayso run. It is a client of the API, whether of a server's or of its own."""

import asyncio
import contextlib
import json
import re
import signal
import sys
from dataclasses import dataclass
from pathlib import Path

import click

from sayso.cli.approvals import spelt_out
from sayso.cli.client import Client
from sayso.cli.terminal import Terminal
from sayso.domain.errors import ConfigError, SaysoError
from sayso.domain.values import JsonObject, new_id, shorten

TOO_MANY_TURNS, OVER_BUDGET = 53, 55
_ENDED = ("completed", "failed", "cancelled")
_CODES = {"step_limit": TOO_MANY_TURNS, "tool_call_limit": OVER_BUDGET}
_STOP_SECONDS = 15


@dataclass(frozen=True)
class RunOptions:
    prompt: str
    project: Path | None
    model: str | None
    settings: JsonObject
    limits: JsonObject
    seconds: float | None
    output_format: str
    terminal: Terminal | None


async def carry_out(order: RunOptions, client: Client) -> int:
    """Returns the exit code."""
    body = {"project_id": await _project_id(order.project, client), "model": order.model}
    conversation = (
        await client.call("POST", "/conversations", body | {"settings": order.settings})
    )["id"]
    await _check_mode(conversation, order, client)
    message = {"text": order.prompt, "headless": order.limits}
    run = await client.call(
        "POST",
        f"/conversations/{conversation}/messages",
        message,
        headers={"idempotency-key": new_id("key")},
    )
    client.is_patient = True

    streaming = (
        asyncio.create_task(_stream(run, client)) if order.output_format == "stream-json" else None
    )
    try:
        cut_short = await _until_it_ends(run["id"], order, client)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_STOP_SECONDS):
                # This leaves a run that has ended as it is.
                run = await client.call("POST", f"/runs/{run['id']}/cancel")
                await (streaming or asyncio.sleep(0))
    finally:
        if streaming:
            streaming.cancel()

    code = 0 if run["status"] == "completed" else cut_short or _CODES.get(run["error_code"], 1)
    if code == cut_short == OVER_BUDGET:
        run |= {
            "error": f"The run was stopped after {order.seconds:g} s.",
            "error_code": "wall_time",
        }
    _report(
        run,
        await _denied(run, client) if run["status"] in _ENDED else [],
        code,
        order.output_format,
    )
    return code


async def _check_mode(conversation_id: str, order: RunOptions, client: Client) -> None:
    """A server's own mode, or a managed one, beats a conversation's."""
    if not (wanted := order.settings.get("mode")):
        return
    any_call = {"tool": "ask_user", "arguments": {"question": "Which mode?"}}
    mode = (await client.call("POST", f"/conversations/{conversation_id}/check", any_call))["mode"]
    if mode != wanted:
        await client.call("DELETE", f"/conversations/{conversation_id}")
        problem = f"--mode {wanted} cannot apply, since the {mode} mode is fixed for every run"
        raise ConfigError(problem, "leave it out, or limit the run with --disallowed-tools")


async def _project_id(path: Path | None, client: Client) -> str | None:
    if path is None:
        return None
    known = [
        each for each in await client.items("/projects") if each["path"] == str(path.resolve())
    ]
    return str(
        (known or [await client.call("POST", "/projects", {"path": str(path.resolve())})])[0]["id"]
    )


async def _until_it_ends(id: str, order: RunOptions, client: Client) -> int | None:
    """An exit code, if the time runs out or a signal comes first."""
    loop, watching = asyncio.get_running_loop(), asyncio.create_task(_watch(id, order, client))
    signalled: asyncio.Future[int] = loop.create_future()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

    def on_signal(number: int) -> None:
        if not signalled.done():
            signalled.set_result(number)

    for number in numbers:
        loop.add_signal_handler(number, on_signal, number)
    try:
        await asyncio.wait(
            (watching, signalled), timeout=order.seconds, return_when="FIRST_COMPLETED"
        )
        if watching.done():
            watching.result()
            return None
        return 128 + signalled.result() if signalled.done() else OVER_BUDGET
    finally:
        watching.cancel()
        for number in numbers:
            loop.remove_signal_handler(number)


async def _watch(id: str, order: RunOptions, client: Client) -> None:
    told: set[str] = set()
    while (run := await client.call("GET", f"/runs/{id}", params={"wait": 1}))[
        "status"
    ] not in _ENDED:
        while jobs := [c["job_id"] for c in run["tool_calls"] if c["job_id"] and not c["result"]]:
            run = (await _runs_of(jobs[0], client) or [{**run, "tool_calls": []}])[-1]
        if not (card := run["approval"] or run["question"]):
            continue
        if order.terminal:
            await _ask(card, order.terminal, client)
            continue
        if card["id"] not in told:
            told.add(card["id"])
            click.echo(f"Waiting for the card {card['id']}, in the server's inbox.", err=True)
        await asyncio.sleep(0.5)


async def _runs_of(conversation_id: str, client: Client) -> list[JsonObject]:
    try:
        return await client.items(f"/conversations/{conversation_id}/runs")
    except SaysoError as error:
        if error.code != "not_found":
            raise
        return []


async def _ask(card: JsonObject, terminal: Terminal, client: Client) -> None:
    is_approval = "tool" in card
    path = f"/{'approvals' if is_approval else 'questions'}/{card['id']}"
    ask = terminal.answer_to_card if is_approval else terminal.answer_to_question
    asking = asyncio.create_task(ask(card))
    try:
        while not (await asyncio.wait((asking,), timeout=1))[0]:
            if (status := (await client.call("GET", path))["status"]) != "pending":
                click.echo(f"\nIt was {status} elsewhere.", err=True)
                return
        await client.call("POST", path, asking.result())
    except SaysoError as error:  # if it is still open, it is asked again
        click.echo(spelt_out(str(error)), err=True)
    finally:
        asking.cancel()
        await asyncio.wait((asking,))


async def _stream(run: JsonObject, client: Client) -> None:
    async for event in client.events(run["conversation_id"]):
        click.echo(json.dumps(event))
        if (
            event["type"] == "run"
            and event["run"]["id"] == run["id"]
            and event["run"]["status"] in _ENDED
        ):
            return


async def _denied(run: JsonObject, client: Client) -> list[JsonObject]:
    """Its jobs' too."""
    found = []
    for call in run["tool_calls"]:
        if call["status"] in ("denied", "declined"):
            found.append(
                {"tool": call["tool"], "arguments": call["arguments"], "reason": call["result"]}
            )
        for each in await _runs_of(call["job_id"], client) if call["job_id"] else ():
            found += await _denied(each, client)
    return found


def _report(run: JsonObject, denied: list[JsonObject], code: int, output_format: str) -> None:
    if output_format != "text":
        click.echo(json.dumps({"type": "result", **run, "denied": denied, "exit_code": code}))
        return
    if run["text"]:
        is_terminal = sys.stdout.isatty()
        click.echo(
            re.sub(r"[\0-\b\v-\x1f\x7f-\x9f]", "?", run["text"]) if is_terminal else run["text"],
            color=True,
        )
    lines = [f"notice: {notice}" for notice in run["notices"]]
    for call in denied:
        arguments = shorten(json.dumps(call["arguments"], ensure_ascii=False), 200)
        lines.append(f"denied: {call['tool']} {arguments}\n  {call['reason']}")
    if code:
        lines.append(f"error: {run['error'] or 'The run was stopped.'}")
    for line in lines:
        click.echo(spelt_out(line), err=True)

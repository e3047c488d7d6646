"""Sums up a card in one sentence, and picks what that sentence makes it needless to repeat.

A summary is made from the stored card, so cards from earlier releases get one too. Text from the
model enters it only as code, and so cannot pass for Sayso's own words.
"""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass

import httpx2

from sayso.domain.client_tools import CLIENT_PREFIX
from sayso.domain.shapes import quoted
from sayso.domain.values import JsonObject, pluralize
from sayso.domain.verdicts import AGENT_FACT

SHELL_TOOLS = ("bash", "Bash", "run_shell_command")
"""The tools that run a command line, in Sayso and in the agents that use its gate."""

_PROSE_ARGUMENTS = {
    **dict.fromkeys(SHELL_TOOLS, ("description",)),
    "ask_user": ("question", "options"),
    "create_artifact": ("title",),
    "exit_plan": ("plan",),
    "open_pr": ("title", "body"),
    "spawn_job": ("prompt",),
    "todo_write": ("todos",),
}


@dataclass(frozen=True)
class CardSummary:
    """What a card says first, and what it keeps among its details."""

    sentence: str
    minor_arguments: tuple[str, ...] = ()
    """The arguments that the sentence or the preview already gives, or that decide nothing."""
    minor_facts: tuple[str, ...] = ()
    """The same for the preview's facts and lists."""
    not_done: str = "The call was held back."
    """What a stale card says of the call."""


@dataclass(frozen=True)
class _Card:
    tool: str
    arguments: JsonObject
    facts: dict[str, str]
    lists: dict[str, list[str]]
    pins: dict[str, str]
    shows_whole_diff: bool


def prose_arguments(tool: str | None) -> tuple[str, ...]:
    """Name a tool's arguments that hold sentences. Any other may be a command, path or address."""
    return _PROSE_ARGUMENTS.get(tool or "", ())


def summarize_card(tool: str, arguments: JsonObject, preview: JsonObject | None) -> CardSummary:
    """Sum up the card of a call that has not run. A review card's `reason` is its summary."""
    preview = preview or {}
    facts, lists, pins = (preview.get(part, {}) for part in ("facts", "lists", "pins"))
    shows_whole_diff = bool(preview.get("diff")) and not preview.get("warnings")
    card = _Card(tool, arguments, facts, lists, pins, shows_whole_diff)

    if AGENT_FACT in facts:  # Its tool can have any name, and nothing has checked its arguments.
        return _external(card)
    if "MCP server" in facts:
        name, server = quoted(facts.get("Tool", tool)), quoted(facts["MCP server"])
        sentence = f"Call {name} on the MCP server {server}."
        return CardSummary(sentence, minor_facts=("MCP server", "Tool"))
    if tool.startswith(CLIENT_PREFIX):
        name = quoted(tool.removeprefix(CLIENT_PREFIX))
        return CardSummary(f"Ask the API client to run its tool {name}.")
    if summarize := _BY_TOOL.get(tool):
        return summarize(card)
    return CardSummary(f"Use the tool {quoted(tool)}.")


def _is_said_by(given: str, real: str) -> bool:
    """Whether a path is short enough to quote whole, and no link leads it to another name."""
    is_same = f"/{real}".endswith(f"/{posixpath.normpath(given)}")
    return is_same and quoted(given) == f"`{given}`"


def _command_phrase(command: str, count: int) -> str:
    """Count the commands and the lines, since the end of a long one may be out of view."""
    phrase = pluralize(count, "command") if count > 1 else "a command"
    lines = command.strip().count("\n") + 1
    return f"{phrase} on {lines:,} lines" if lines > max(count, 1) else phrase


def _bash(card: _Card) -> CardSummary:
    arguments, facts = card.arguments, card.facts
    what = _command_phrase(arguments["command"], len(card.lists.get("Commands", ())))
    sentence = f"Start {what} in the background" if arguments.get("background") else f"Run {what}"
    minor_arguments = ["timeout_s", "background"]
    minor_facts = ["Commands", "Held as they are now", "Container"]

    folder = arguments.get("cwd") or "."  # A model may send null to leave an argument out.
    if folder != ".":
        sentence += f" in {quoted(folder)}"
    if folder == "." or _is_said_by(folder, facts.get("Folder", "")):
        minor_arguments.append("cwd")
        minor_facts.append("Folder")

    sandbox = facts.get("Sandbox", "None")
    if sandbox.startswith("None"):
        sentence += ", with no sandbox."
    elif facts.get("Network", "").partition(";")[0] in ("no host", "closed"):
        sentence += ", sandboxed and offline."
        minor_facts.append("Network")
    else:
        sentence += ", sandboxed and with network access."
    if sandbox.endswith(". It can write the project, its scratch and cache."):
        minor_facts.append("Sandbox")
    flags = ("allow_hosts", "unsandboxed", "without_undo")
    minor_arguments += [name for name in flags if not arguments.get(name)]
    return CardSummary(sentence, (*minor_arguments,), (*minor_facts,), "The command was not run.")


def _write(card: _Card) -> CardSummary:
    path, file = card.arguments["path"], card.facts.get("File", "")
    is_new = card.pins.get(f"Content of {path}") == "missing"
    if is_new:
        verb = "Create"
    elif card.tool == "edit_file":
        verb = "Edit"
    else:
        verb = "Overwrite" if file else "Write"
    is_said = _is_said_by(path, file.removesuffix(" (new)") if is_new else file)
    return CardSummary(
        f"{verb} the file {quoted(path)}.",
        tuple(card.arguments) if card.shows_whole_diff else (),
        ("File",) if is_said else (),
        "Nothing was written.",
    )


def _remote_name(card: _Card) -> str:
    return card.facts.get("Remote", "").partition(" (")[0]


def _commits_sent(card: _Card) -> str:
    return card.pins.get("What is sent", "the new commits").partition(" (")[0]


def _push(card: _Card) -> CardSummary:
    remote, commits = _remote_name(card), _commits_sent(card)
    sends_commits = commits != pluralize(0, "commit")
    kind = "Tag" if "Tag" in card.facts else "Branch"
    name = card.facts.get(kind, "")
    target = name if kind == "Tag" else f"{remote}/{name}"
    verb = "Force-push" if card.arguments.get("force") else "Push"

    if kind == "Tag":
        with_commits = f" and {commits}" if sends_commits else ""
        sentence = f"Push the tag {quoted(name)}{with_commits} to {quoted(remote)}."
    elif sends_commits:
        sentence = f"{verb} {commits} to {quoted(target)}."
    else:
        sentence = f"{verb} to {quoted(target)}, with no new commits."

    minor_facts = [kind] if quoted(target) == f"`{target}`" else []
    if sends_commits and "Commits to push" in card.lists:
        minor_facts.append("Commit")
    return CardSummary(sentence, tuple(card.arguments), (*minor_facts,), "Nothing was pushed.")


def _pull_request(card: _Card) -> CardSummary:
    facts = card.facts
    what = "a draft pull request" if card.arguments.get("draft") else "a pull request"
    start = f"Push {_commits_sent(card)}, and open" if "Push" in facts else "Open"
    branch, repository = (quoted(facts.get(label, "")) for label in ("Branch", "Repository"))
    minor_facts = ["Title", "Body", "Push", "Commit"]
    if "Push" not in facts:
        minor_facts.append("Commits to push")
    elif card.lists.get("Commits to push") == card.lists.get("Commits in the pull request"):
        minor_facts.append("Commits in the pull request")
    return CardSummary(
        f"{start} {what} from {branch} in {repository}.",
        ("base", "branch", "draft", "remote", "base_remote"),
        (*minor_facts,),
        "Nothing was pushed, and no pull request was opened.",
    )


def _git_fetch(card: _Card) -> CardSummary:
    sentence = f"Fetch the branches and new tags of {quoted(_remote_name(card))}."
    return CardSummary(sentence, ("remote",), ("Updates",), "Nothing was fetched.")


def _web_fetch(card: _Card) -> CardSummary:
    # This is the name that is looked up, in which a look-alike letter shows as `xn--`.
    host = httpx2.URL(card.arguments["url"]).raw_host.decode()
    # The end of a name says whose it is, so a long one loses its start.
    shown = host if len(host) <= 60 else f"…{host[-60:]}"
    return CardSummary(f"Fetch a page from {quoted(shown)}.", ("max_chars", "content"))


def _job(card: _Card) -> CardSummary:
    lane = quoted(card.pins.get("Lane", ""))
    if "Dispatch" in card.facts:
        sentence = f"Name the lane for this task, which is {lane}, and start nothing."
    elif "Sandbox" in card.facts:
        sentence = f"Hand this task to the outside agent {lane}."
    else:
        sentence = f"Start a job for this task in the lane {lane}."
    return CardSummary(sentence, ("lane", "worktree"), ("Dispatch",), "No job was started.")


def _read(card: _Card) -> CardSummary:
    return CardSummary(f"Read the file {quoted(card.arguments['path'])}.")


def _undo(card: _Card) -> CardSummary:
    sentence = "Undo changes that an earlier call made, in the steps below."
    return CardSummary(sentence, tuple(card.arguments), ("Undoes",), "Nothing was undone.")


def _external(card: _Card) -> CardSummary:
    command, path = card.arguments.get("command"), card.arguments.get("file_path")
    if card.tool in SHELL_TOOLS and isinstance(command, str):
        sentence = f"Run {_command_phrase(command, 1)}"
    elif (verb := _EXTERNAL_FILE_VERBS.get(card.tool)) and isinstance(path, str):
        sentence = f"{verb} the file {quoted(path)}"
    else:
        sentence = f"Use the tool {quoted(card.tool)}"
    minor_arguments = ("timeout",) if card.tool in SHELL_TOOLS else ()
    return CardSummary(f"{sentence}, outside Sayso.", minor_arguments, (AGENT_FACT, "Session"))


def _saying(sentence: str) -> Callable[[_Card], CardSummary]:
    return lambda _: CardSummary(sentence)


_EXTERNAL_FILE_VERBS = {
    **dict.fromkeys(("Edit", "MultiEdit", "edit", "replace"), "Edit"),
    **dict.fromkeys(("Write", "write_file"), "Write"),
    **dict.fromkeys(("Read", "read_file"), "Read"),
}
_BY_TOOL: dict[str, Callable[[_Card], CardSummary]] = {
    "bash": _bash,
    "write_file": _write,
    "edit_file": _write,
    "read_file": _read,
    "git_push": _push,
    "git_fetch": _git_fetch,
    "open_pr": _pull_request,
    "web_fetch": _web_fetch,
    "spawn_job": _job,
    "undo": _undo,
    "ask_user": _saying("Ask you a question."),
    "create_artifact": _saying("Create an artifact."),
    "update_artifact": _saying("Save a new version of an artifact."),
    "exit_plan": _saying("Leave the plan mode, and carry out this plan."),
    "grep": _saying("Search the text of files."),
    "list_files": _saying("List files by name."),
    "read_blob": _saying("Read more of a long result."),
    "read_process": _saying("Read the output of a background process."),
    "stop_process": _saying("Stop a background process."),
    "skill": _saying("Load a skill's instructions."),
    "todo_write": _saying("Update the to-do list."),
    "web_search": _saying("Send this query to a web search service."),
}

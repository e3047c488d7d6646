"""Works out what has changed in a project's files since they were trusted.

Trusting stores an outline of the files. It holds names, rules and hashes only, because an MCP
server's entry, a hook or a script may contain credentials.
"""

import json
import os
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, Field

from sayso.domain.values import fingerprint
from sayso.domain.verdicts import Policy
from sayso.projects.settings import ProjectSettings

Kind = Literal[
    "file",
    "allow",
    "ask",
    "deny",
    "mode",
    "folder",
    "read_only_commands",
    "mcp_server",
    "hooks",
    "named_file",
]
_Key = tuple[Kind, str, str]
"""An item's kind, its settings file if it belongs to one, and its name."""
_Hashes = dict[str, str]
"""The hash of each of an item's fields. An item without fields has one, under an empty name."""

_RULE_KINDS: dict[Policy, Kind] = {Policy.AUTO: "allow", Policy.ASK: "ask", Policy.DENY: "deny"}
_NOUNS: dict[Kind, str] = {
    "file": "The settings file `{}`",
    "allow": "The allow rule `{}`",
    "ask": "The ask rule `{}`",
    "deny": "The deny rule `{}`",
    "mode": "The mode `{}`",
    "folder": "The additional folder `{}`",
    "read_only_commands": "The setting `{}`",
    "mcp_server": "The MCP server `{}`",
    "hooks": "The list of `{}` hooks",
    "named_file": "The file `{}`, which a hook or server names,",
}


class TrustDifference(BaseModel):
    """One way in which a project's files differ from those that were trusted."""

    kind: Kind
    file: str | None = Field(description="The settings file that holds it, if just one does.")
    name: str = Field(description="The rule, mode, folder, server, hook event or file.")
    change: Literal["added", "changed", "removed"]
    fields: list[str] = Field(description="The keys of a changed MCP server that differ.")

    @property
    def sentence(self) -> str:
        place = f" in {self.file}" if self.file else ""
        fields = f" ({', '.join(self.fields)})" if self.fields else ""
        return f"{_NOUNS[self.kind].format(self.name)}{place} was {self.change}{fields}."


def outline_of(settings: ProjectSettings, root: str) -> str:
    """Return the text to store when these settings are trusted."""
    return json.dumps(list(_items(settings, root)))


def differences_from(outline: str, settings: ProjectSettings, root: str) -> list[TrustDifference]:
    """List the items that are new or changed, and then those that have gone."""
    before: dict[_Key, _Hashes] = {tuple(key): hashes for key, hashes in json.loads(outline)}
    after = dict(_items(settings, root))
    differences = []
    for key in after | before:
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        kind, file, name = key
        differences.append(
            TrustDifference(
                kind=kind,
                file=file or None,
                name=name,
                change="added" if old is None else "removed" if new is None else "changed",
                fields=[] if old is None or new is None else _differing_fields(old, new),
            )
        )
    return differences


def _differing_fields(old: _Hashes, new: _Hashes) -> list[str]:
    return [field for field in new | old if field and old.get(field) != new.get(field)]


def _items(settings: ProjectSettings, root: str) -> Iterator[tuple[_Key, _Hashes]]:
    for file in settings.files:
        source = file.source
        yield ("file", "", source), {"": settings.file_digests.get(source, "")}
        for rule in file.rules:
            yield (_RULE_KINDS[rule.policy], source, rule.text), {}
        if file.mode:
            yield ("mode", source, file.mode.value), {}
        for folder in file.additional:
            yield ("folder", source, folder), {}
        if file.switches.get("allowReadOnlyCommands"):
            yield ("read_only_commands", source, "allowReadOnlyCommands"), {}
    for name, entry in settings.written_servers.items():
        yield ("mcp_server", "", name), {key: _hash(value) for key, value in entry.items()}
    for source, events in settings.hooks.items():
        for event, hooks in (events if isinstance(events, dict) else {"all": events}).items():
            yield ("hooks", source, event), {"": _hash(hooks)}
    for path in settings.named:
        yield ("named_file", "", os.path.relpath(path, root)), {"": settings.file_digests[path]}


def _hash(value: Any) -> str:
    return fingerprint(json.dumps(value, sort_keys=True))

"""Compares a card's preview with what its call would do now, and says what has changed."""

import re

from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Preview

_DIGEST = re.compile(r"^[0-9a-f]{32,}$| \([0-9a-f]{32,}\)$")
_FILE_PIN = re.compile(r"(?P<kind>Script|Content of) (?P<path>.+)", re.DOTALL)
_NO_FILE = (None, "missing")
_WHEN_DIGEST_CHANGES = {
    "Commit": "It now ends at another commit.",
    "Forced over": "What it would overwrite on the remote has changed.",
    "Lane's settings": "The lane's settings have changed.",
    "Remote settings": "The remote's settings have changed.",
    "Server's settings": "The server's settings have changed.",
    "Tag": "The tag has been moved or rewritten.",
    "Tool definition": "The tool's definition has changed.",
    "What is sent": "It would now send other commits.",
    "What the undo changes": "The undo would now make other changes.",
}


def preview_changes(
    shown: JsonObject | None, now: JsonObject | None, *, partly: bool = False
) -> list[str]:
    """List the changes between two stored previews that make an approval stale.

    With `partly`, a pin that only one preview has is not a change, because a person who edits a
    call to name another file has chosen that file.
    """
    if shown is None:
        return []
    now = now or Preview({}).stored()
    if shown.get("pins"):
        before, after = shown["pins"], now["pins"]
        names = [n for n in {**before, **after} if not partly or (n in before and n in after)]
    elif only_pin := shown.get("basis"):  # Cards stored in format 0001 have one unnamed pin.
        return [] if only_pin in now["pins"].values() else ["What it would act on has changed."]
    else:
        before, after, names = shown["facts"], now["facts"], list(shown["facts"])
        if shown["diff"] not in (None, now["diff"]):
            return ["The diff has changed."]

    changed = [name for name in names if before.get(name) != after.get(name)]
    if "What is sent" in changed and "Commit" in changed:  # One sentence tells of both.
        changed.remove("Commit")
    return [_describe(name, before.get(name), after.get(name)) for name in changed]


def _describe(name: str, before: str | None, after: str | None) -> str:
    """Say how one pin has changed. A digest means nothing to a reader, so none is quoted."""
    if file := _FILE_PIN.fullmatch(name):
        noun = "script" if file["kind"] == "Script" else "file"
        verb = "been created" if before in _NO_FILE else "changed"
        return f"The {noun} {file['path']} has {'been deleted' if after in _NO_FILE else verb}."

    old, new = (_DIGEST.sub("", "none" if pin is None else pin) for pin in (before, after))
    if old == new or not (old and new):
        return _WHEN_DIGEST_CHANGES.get(name, f"{name} has changed.")
    if name == "What is sent":
        return f"It would now send {new}, not {old}."
    return f"{name}: it was {old}, and is now {new}."


def replacement_preview(
    shown: JsonObject | None, now: JsonObject | None, changes: list[str]
) -> JsonObject:
    """Return the preview for the card that replaces a stale one, with what is new on it."""
    shown = shown or Preview({}).stored()
    now = now or Preview({}).stored()
    new_facts = [label for label, fact in now["facts"].items() if shown["facts"].get(label) != fact]
    new_items = {}
    for label, items in now["lists"].items():
        earlier = set(shown.get("lists", {}).get(label, ()))
        new_items[label] = [item for item in items if item not in earlier]
    return now | {"changes": changes, "new_facts": new_facts, "new_items": new_items}

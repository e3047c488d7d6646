"""Builds the notes in which list_files and grep say what they left out, and how to get it."""

from collections import defaultdict
from enum import Enum

from sayso.domain.values import pluralize, shorten
from sayso.tools.fs.text_files import MAX_FILE_BYTES

_MAX_NAMES = 8
_NAME_CHARS = 120


class Reason(Enum):
    """Why a file is missing from a result, or is there in part. The value is the note."""

    SECRET = "Left out as they may hold credentials: {}. read_file asks the user for one."
    ASK_RULE = "Left out by an ask rule: {}. read_file asks the user for one."
    DENY_RULE = "Left out by a deny rule: {}. Only the user can change that."
    OFF_LIMITS = "Left out as part of Sayso or of another project: {}. No tool can open those."
    UNREADABLE = "Skipped as they could not be read: {}. Check their permissions."
    TOO_LARGE = f"Skipped as larger than {MAX_FILE_BYTES >> 20} MB: {{}}. Use grep in bash."
    SLOW = "Skipped from a line that took too long to match: {}. Simplify the pattern."
    LINK = "Links were not followed: {}. Give one as `path`."
    BINARY_MATCH = "Binary files that match: {}. Use `grep -a` in bash to see where."
    BINARY = "Binary, so only their raw bytes were searched: {}. Use bash to unpack one."
    GUESSED = "Not valid Unicode, so the encoding is a guess: {}. read_file takes another."
    LONG_LINE = (
        "Long lines are cut at … around their first match in: {}. Use `grep -o` in bash for more."
    )
    IGNORED = "Left out as git ignores them: {}. Set `include_ignored`, or give one as `path`."


# The model may not learn even the names of these.
_COUNTED_ONLY = (Reason.DENY_RULE, Reason.OFF_LIMITS)


class Omissions:
    """The files that one call has left out, by reason."""

    def __init__(self) -> None:
        self._names: dict[Reason, dict[str, None]] = defaultdict(dict)

    def add(self, reason: Reason, name: str) -> None:
        self._names[reason][name] = None

    def notes(self) -> list[str]:
        reasons = (reason for reason in Reason if reason in self._names)
        return [f"[{reason.value.format(self._describe_files(reason))}]" for reason in reasons]

    def _describe_files(self, reason: Reason) -> str:
        names = self._names[reason]
        if reason in _COUNTED_ONLY:
            return pluralize(len(names), "file")
        shallowest = sorted(names, key=lambda name: name.rstrip("/").count("/"))[:_MAX_NAMES]
        listed = ", ".join(shorten(name, _NAME_CHARS) for name in shallowest)
        more = len(names) - len(shallowest)
        return f"{listed} and {more:,} more" if more else listed

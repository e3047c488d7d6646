"""Replaces known credentials in text, whole or as it streams."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from sayso.domain.values import JsonObject, strings_in
from sayso.domain.verdicts import Preview
from sayso.policy.secret_files import is_secret
from sayso.tools.masking.values import Secret, secrets_in

_MASK = re.compile(r"\[masked secret: [\w.-]{1,101}\]")
# A key has a full line of Base64 near its start. Code that only names the header does not.
_PRIVATE_KEY = re.compile(
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY[A-Z ]{0,10}-----(?=.{0,400}?[A-Za-z0-9+/]{40})"
    r"(?:(?!-----).){1,20000}",
    re.DOTALL,
)
_BASE64 = re.compile(r"(?<!\\)[A-Za-z0-9+/]{24,}={0,2}")
_KEY_MARKER = re.compile(r"-----(?:BEGIN|END) [A-Z ]{1,50}-----")
_PRIVATE_KEY_END = re.compile(r"-----END [A-Z ]{0,20}PRIVATE KEY")
# A line of a key, with any signs of a diff and the quotes or comment marks of source code.
_KEY_LINE = re.compile(
    r"""^([-+ \t"'`#>*]{0,60}+(?:b")?)([A-Za-z0-9+/]{24,100}+={0,2})"""
    r"""((?:\\[rn]|[ \r"'`+,;.\\]){0,10})$""",
    re.MULTILINE,
)
_HUNK_HEADING = re.compile(r"^(@@+ -(\d++)[-+,\d ]*+@@+)(.*)", re.MULTILINE)
_FULL_LINE_CHARS = 40
_CONTEXT_LINES = 3
_FILE_IN_DIFF = re.compile(r'^(?:diff --git .*|\+\+\+) "?b/(.+?)"?\t?$', re.MULTILINE)
_DIFF_MARKUP = re.compile(r"^(?:(?:index |--- |\+\+\+ |@@).*|[-+ ])", re.MULTILINE)


def masks_in(arguments: JsonObject) -> list[str]:
    """The masks that the model has copied into a call's arguments."""
    return [mask for text in strings_in(arguments) for mask in _MASK.findall(text)]


def _mask_for(name: str) -> str:
    return f"[masked secret: {name}]"


def mask_private_keys(text: str) -> str:
    """Mask keys, and keep the line numbers. Do this before a cut, which may drop a header."""
    return _PRIVATE_KEY.sub(lambda key: _BASE64.sub(_mask_for("key"), key[0]), text)


def _is_key_line(line: str, min_chars: int = 0) -> bool:
    """Whether a line is only Base64, and mixed enough not to be a name, a path or a hex digest."""
    found = _KEY_LINE.match(line)
    if found is None or len(found[2]) < min_chars:
        return False
    return all(re.search(kind, found[2]) for kind in ("[a-z]", "[A-Z]", r"[\d+=]"))


def _mask_key_lines(text: str) -> str:
    return _KEY_LINE.sub(rf"\1{_mask_for('key')}\3", text)


def _mask_rest_of_key(hunk: str) -> str:
    """Mask the start of a hunk that begins inside a private key, below the key's header.

    If the hunk does not reach the footer either, it may be a certificate's, and is masked too.
    """
    marker = _KEY_MARKER.search(hunk)
    start = hunk[: marker.start()] if marker else hunk
    if marker and marker[0].startswith("-----END"):
        is_in_key = bool(_PRIVATE_KEY_END.match(marker[0]))
    else:
        first_lines = start.lstrip("\n").split("\n", _CONTEXT_LINES)[:_CONTEXT_LINES]
        is_in_key = any(_is_key_line(line, _FULL_LINE_CHARS) for line in first_lines)
    return _mask_key_lines(start) + hunk[len(start) :] if is_in_key else hunk


def _mask_keys_in_hunks(text: str) -> str:
    """Mask the parts of private keys that a diff shows without their headers."""
    before, *pieces = _HUNK_HEADING.split(text)
    masked = [before]
    for heading, first_line, context, hunk in zip(*(pieces[i::4] for i in range(4)), strict=True):
        # Git ends a heading with an earlier line of the file, which it takes for a function's name.
        masked += [heading, _mask_key_lines(context) if _is_key_line(context) else context]
        masked.append(hunk if first_line in ("0", "1") else _mask_rest_of_key(hunk))
    return "".join(masked)


class Secrets:
    """A set of credentials to mask. They are matched by their exact text."""

    def __init__(self, secrets: Iterable[Secret] = ()) -> None:
        self._secrets = frozenset(secrets)
        # The longest first, since one credential may be a part of another.
        ordered = sorted(self._secrets, key=lambda s: (-len(s.prefix + s.value), s.name))
        self._masks: dict[str, str] = {}
        for secret in ordered:
            mask = secret.prefix + _mask_for(secret.name)
            self._masks.setdefault(secret.prefix + secret.value, mask)
        self._whole_words = {secret.prefix + secret.value for secret in ordered if secret.prefix}
        self._sorted = sorted(self._masks)
        self._longest = max(map(len, self._masks), default=0)

    def __or__(self, other: "Secrets") -> "Secrets":
        return Secrets(self._secrets | other._secrets)

    def mask(self, text: str) -> str:
        """Mask these credentials, any private key, and what a diff shows of a secret file."""
        in_diffs = Secrets(_secrets_in_diffs(text))
        return mask_private_keys(in_diffs._replace(self._replace(_mask_keys_in_hunks(text))))

    def mask_preview(self, preview: Preview) -> Preview:
        """Mask a card's preview. Its pins stay unchanged, since they detect a stale card."""
        return replace(
            preview,
            facts={label: self.mask(fact) for label, fact in preview.facts.items()},
            diff=preview.diff and self.mask(preview.diff),
            lists={label: [*map(self.mask, items)] for label, items in preview.lists.items()},
            warnings=[*map(self.mask, preview.warnings)],
        )

    def unfinished_from(self, text: str) -> int:
        """Return where a partial credential starts at the end of `text`, or else `len(text)`."""
        first = max(text.rfind("\n") + 1, len(text) - self._longest)
        for start in range(first, len(text)):
            tail = text[start:]
            index = bisect_left(self._sorted, tail)
            if index < len(self._sorted) and self._sorted[index].startswith(tail):
                return start
        return len(text)

    def _replace(self, text: str) -> str:
        for value, mask in self._masks.items():
            if value not in self._whole_words:
                text = text.replace(value, mask)
            elif value in text:
                # The password `secret` is not the start of `secret_key`.
                text = mask.join(re.split(re.escape(value) + r"(?![A-Za-z0-9_])", text))
        return text


def _secrets_in_diffs(text: str) -> Iterator[Secret]:
    """Find the credentials in diffs of secret files, which include values since removed."""
    _, *pieces = _FILE_IN_DIFF.split(text)
    for path, changes in zip(pieces[::2], pieces[1::2], strict=True):
        if is_secret(path):
            content = _DIFF_MARKUP.sub("", changes.partition("\ncommit ")[0])
            yield from secrets_in(_MASK.sub("", content))  # It may have been masked before.


class MaskedStream:
    """Masks output that arrives in pieces, holding back what may be the start of a credential."""

    def __init__(self, secrets: Secrets, show: Callable[[str], None]) -> None:
        self._secrets = secrets
        self._show = show
        self._held = ""

    def write(self, text: str) -> None:
        text = self._secrets.mask(self._held + text)
        cut = self._secrets.unfinished_from(text)
        self._held = text[cut:]
        if cut:
            self._show(text[:cut])

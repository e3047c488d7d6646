"""Looks for likely secrets in what a push would send. It is a hint, and misses some."""

import re
from collections.abc import Iterator, Mapping

_MAX_WARNINGS = 10
_ANY_KEY = "a password or key"
_REGEXES = {
    "a private key": r"-----BEGIN [A-Z ]*PRIVATE KEY",
    "an AWS access key": r"\b(?:AKIA|ASIA)[A-Z2-7]{16}\b",
    "a GitHub token": r"\b(?:gh[pousr]_[A-Za-z0-9]{36}|github_pat_\w{50})",
    "a GitLab token": r"\bglpat-[\w-]{20}",
    "a Slack token": r"\bxox[abprs]-[\w-]{20}",
    "a Google API key": r"\bAIza[\w-]{35}",
    "a Stripe key": r"\b[sr]k_live_\w{20}",
    "a model provider's key": r"\bsk-(?:ant|proj)-[\w-]{20}|\bhf_[A-Za-z]{34}",
    "a package registry's token": r"\bnpm_[A-Za-z0-9]{36}|\bpypi-Ag[\w-]{40}",
    "a password in an address": r"://[^/\s:@]{1,64}:(?![$%{<*]|pass(?:word)?@)[^/\s:@]{6,128}@",
    _ANY_KEY: (
        r"(?i:secret|passw(?:or)?d|api_?key|access_?key|token)[\"']?[ \t]{0,3}[=:][ \t]{0,3}[\"']?"
        r"(?=[\w+/=-]{0,80}\d)(?=[\w+/=-]{0,80}[A-Za-z])[\w+/=-]{20,200}(?![\w(.\[])"
    ),
}
_PATTERNS = {kind: re.compile(regex) for kind, regex in _REGEXES.items()}
# A pattern is tried only if one of its keywords is present, which is far quicker to check.
_KEYWORDS = {
    "a private key": ("private key",),
    "an AWS access key": ("akia", "asia"),
    "a GitHub token": ("ghp_", "gho_", "ghu_", "ghs_", "ghr_", "github_pat_"),
    "a GitLab token": ("glpat-",),
    "a Slack token": ("xox",),
    "a Google API key": ("aiza",),
    "a Stripe key": ("k_live_",),
    "a model provider's key": ("sk-", "hf_"),
    "a package registry's token": ("npm_", "pypi-"),
    "a password in an address": ("://",),
    _ANY_KEY: ("secret", "passw", "key", "token"),
}
# A regex search holds the GIL until it ends, so each is given only a little text.
_WINDOW_CHARS = 4_096
_OVERLAP_CHARS = 512
_SECRET_FILE = re.compile(
    r"(^|/)(\.env(\.(local|prod\w*))?|id_(rsa|ecdsa|ed25519)|\.netrc|\.pgpass|[^/]*\.(p12|pfx|jks))$"
)


def find_secret(text: str) -> str | None:
    """Return the kind of the first likely secret in the text."""
    return next(_kinds_in(text), None)


def _kinds_in(text: str) -> Iterator[str]:
    for start in range(0, len(text), _WINDOW_CHARS):
        window = text[start : start + _WINDOW_CHARS + _OVERLAP_CHARS]
        lowered = window.lower()
        possible = (kind for kind in _REGEXES if any(word in lowered for word in _KEYWORDS[kind]))
        kinds = [kind for kind in possible if _PATTERNS[kind].search(window)]
        yield from [kind for kind in kinds if kind != _ANY_KEY] or kinds


class SecretScan:
    """Collects the likely secrets of a push. One that a later commit removes is still sent."""

    def __init__(self) -> None:
        self._commits: dict[tuple[str, str], str] = {}
        """The newest commit with each place and kind of secret."""

    def search(self, commit: str, path: str | None, text: bytes) -> None:
        """Search the text that a commit adds to a file, or its message if `path` is None."""
        for kind in _kinds_in(text.decode(errors="replace")):
            self._commits.setdefault((path or "The message", kind), commit)

    def warnings(self, created: Mapping[str, str]) -> list[str]:
        """Describe the findings. `created` maps each new file to the commit that added it."""
        by_name = "secrets, going by its name"
        found = {(path, by_name): id for path, id in created.items() if _SECRET_FILE.search(path)}
        found |= self._commits
        lines = [f"{where} in {id[:12]} may hold {what}." for (where, what), id in found.items()]
        if len(lines) > _MAX_WARNINGS:
            lines[_MAX_WARNINGS:] = [f"There are {len(lines) - _MAX_WARNINGS} more likely secrets."]
        return lines

"""Everything that decides calls in one conversation, indexed so that a decision stays quick."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from sayso.domain.modes import Mode
from sayso.domain.verdicts import Policy
from sayso.policy.footprint import Target, Words
from sayso.policy.path_patterns import PathPattern, PathRoots, folded
from sayso.policy.rules import Rule, RuleKind
from sayso.policy.wildcards import STAR

CONVERSATION_SETTINGS = "this conversation's settings"
OPERATOR_CONFIG = "sayso.yaml"
BUILT_IN = "built-in"

_PLAIN_WORD = re.compile(r"\w[\w-]*")


@dataclass(frozen=True)
class Rules:
    rules: tuple[Rule, ...] = ()
    conversation: Mapping[str, Policy] = field(default_factory=dict)
    """The conversation's `tool_policies`."""
    operator: Mapping[str, Policy] = field(default_factory=dict)
    mode: Mode = Mode.STANDARD
    mode_source: str = BUILT_IN
    configured_mode: Mode = Mode.STANDARD
    """The mode that applies when the conversation chooses none."""
    mode_is_fixed: bool = False
    """It comes from a scope that a conversation cannot override."""
    read_only_commands: str | None = None
    """The file that lets read-only commands through in the standard mode."""
    places: PathRoots = field(default_factory=PathRoots)
    malformed_files: tuple[str, ...] = ()
    """Files with a mistake in them, which may be a mistyped deny."""
    protected: frozenset[str] = frozenset()
    only: tuple[tuple[str, tuple[Rule, ...]], ...] = ()
    """Each file's `tools.core`: a built-in tool that is not on the list is denied."""
    managed_allows_only: bool = False
    may_only_tighten: bool = False
    """The conversation's owner may loosen nothing."""
    mode_only_tightens: bool = False
    """The owner may not have a stricter mode let read-only commands through."""
    operator_folders: tuple[str, ...] = ()
    """The additional folders that no project chose. Only these are writable in the sandbox."""
    sandbox_denies: tuple[tuple[str, str], ...] = ()
    """What the project's files add to the sandbox's deny lists, as (key, entry)."""

    carve_outs: tuple[PathPattern, ...] = ()
    """The `!` patterns in `Read` limits, from the scopes that may also allow."""

    def carving_out(self, target: Target) -> Iterator[PathPattern]:
        """The carve-outs that match both a link and what it leads to."""
        for pattern in self.carve_outs:
            if all(pattern.matches(path, self.places) for path in (target.path, target.real)):
                yield pattern

    def of(self, kind: RuleKind, *, restricting: bool) -> list[Rule]:
        return self._by_kind.get((kind, restricting), [])

    def named(self, kind: RuleKind, names: tuple[str, ...], *, restricting: bool) -> Iterator[Rule]:
        keys = {"", *names, *(name.rpartition("__")[0] for name in names)}
        keys |= {"__".join(name.split("__")[:2]) for name in names}
        for key in keys:
            yield from (
                r for r in self._by_tool.get((kind, restricting, key), ()) if r.names(names)
            )

    def for_commands(self, spellings: Iterable[Words], *, restricting: bool) -> list[Rule]:
        """The command rules that could match, found by their program and their second word."""
        found: dict[Rule, None] = {}
        for words in spellings:
            name = posixpath.basename(words[0].text) if words else ""
            seconds = ["", *_PLAIN_WORD.findall(" ".join(word.text for word in words[1:]))]
            any_second = restricting and not all(word.known for word in words)
            for key in ("", name, *(name[:length] + STAR for length in (1, 2, 3))):
                by_second = self._by_program.get((restricting, key), {})
                for second in by_second if any_second else seconds:
                    found |= dict.fromkeys(by_second.get(second, ()))
        return list(found)

    def for_path(
        self, kind: RuleKind, target: Target, *, restricting: bool, whole: bool = False
    ) -> Iterator[Rule]:
        """Allow must match a link and what it leads to. A deny or ask may match either."""
        paths = {target.path, target.real}
        both = folded(f"{target.path}\n{target.real}")
        for rule in self.of(kind, restricting=restricting):
            if rule.path and (whole or rule.path.needle in both):
                found = (self.matches_path(rule, path, whole) for path in paths)
                if any(found) if restricting else all(found):
                    yield rule

    def matches_path(self, rule: Rule, path: str, whole: bool = False) -> bool:
        places, pattern = self.places, rule.path
        if pattern is None or any(each.matches(path, places) for each in rule.exceptions):
            return False
        if pattern.matches(path, places, whole_folder=whole):
            return True
        outside = not places.project or not f"{path}/".startswith(f"{places.project}/")
        return outside and rule.policy is not Policy.AUTO and pattern.matches_elsewhere(path)

    @cached_property
    def _by_kind(self) -> dict[tuple[RuleKind, bool], list[Rule]]:
        index = defaultdict(list)
        for rule in self.rules:
            if rule.tools:
                index[rule.kind, rule.policy is not Policy.AUTO].append(rule)
        return index

    @cached_property
    def _by_tool(self) -> dict[tuple[RuleKind, bool, str], list[Rule]]:
        index = defaultdict(list)
        for rule in self.rules:
            for tool in rule.tools:
                key = tool.partition("*")[0].rpartition("__")[0] if "*" in tool else tool
                key = "" if key == "mcp" else "__".join(key.split("__")[:2]) if "*" in tool else key
                index[rule.kind, rule.policy is not Policy.AUTO, key].append(rule)
        return index

    @cached_property
    def _by_program(self) -> dict[tuple[bool, str], dict[str, list[Rule]]]:
        index: dict[tuple[bool, str], dict[str, list[Rule]]] = defaultdict(dict)
        for restricting in (False, True):
            for rule in self.of(RuleKind.COMMAND, restricting=restricting):
                last = rule.segments[-1]
                words = last.words if restricting else last.core
                first = words[0] if words else STAR
                start, star, _ = first.partition(STAR)
                if not star:
                    key = posixpath.basename(first)
                else:
                    key = start[:3] + STAR if start and "/" not in first else ""
                second = "" if star or len(words) < 2 else words[1]
                second = second if _PLAIN_WORD.fullmatch(second) else ""
                index[restricting, key].setdefault(second, []).append(rule)
        return index

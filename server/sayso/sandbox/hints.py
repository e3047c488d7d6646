"""Notes that tell the model why a path was missing or read-only, and how it can be opened.

They are guesses from a command's text and output, so they never decide whether a call failed.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from sayso.domain.paths import is_under
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.sandbox import Sandbox

_SEARCHED_CHARS = 4_000
_MAX_NAMED = 5
_PATH = re.compile(
    r"""(?<![\w/.~-])(?:~|\$HOME|\$\{HOME\}|\.\.|(?=/))(?:/[^\s'"`‘’:;,|&<>()]*)*(?![\w.~])"""  # noqa: RUF001
)
_WHOLE_HOME = re.compile(r" (~|\$HOME)\s*($|[;|&])")
_HOME = re.compile(r"^(~|\$HOME|\$\{HOME\})")
_MISSING = re.compile(
    r"no such file|not found|not exist|cannot find|ENOENT|permission denied|not permitted", re.I
)
_READ_ONLY = re.compile(r"Read-only file system|Device or resource busy", re.I)


@dataclass(frozen=True)
class Hints:
    """The notes for one command, which ran in `folder`."""

    sandbox: Sandbox
    layout: Layout
    folder: str

    def about(self, command: str, output: str, code: int | None) -> Iterator[str]:
        """Yield a note on hidden paths that were named, and one on a write that was refused."""
        tail = output[-_SEARCHED_CHARS:]
        paths = dict.fromkeys(map(self._absolute, _paths_in(command[:_SEARCHED_CHARS], tail)))
        if hidden := [path for path in paths if self._is_hidden_by_default(path)]:
            yield (
                f"The sandbox hides the home folder and other projects, so a command sees little "
                f"or nothing of {', '.join(hidden[:_MAX_NAMED])}. {self._how_to_open('allowRead')}"
            )
        unsaved = self.sandbox.profile.unsaved
        # SQLite has its own words for it, and a later command in the line may hide the exit code.
        if unsaved and (_READ_ONLY.search(tail) or "readonly database" in tail):
            named = sorted(unsaved, key=lambda path: os.path.basename(path) not in tail)
            yield (
                "Undo has no copy of these, so they are read-only to a command that runs without "
                f"a card: {', '.join(named[:_MAX_NAMED])}"
                f"{' and more' if len(named) > _MAX_NAMED else ''}. "
                "To change one, call again with without_undo, which asks the user."
            )
        profile = self.sandbox.profile
        refused = _PATH.findall("\n".join(filter(_READ_ONLY.search, tail.splitlines())))
        in_home = (path for path in refused if is_under(path, profile.home))
        if code and any(map(self._is_hidden_by_default, in_home)):
            yield (
                "The home folder is read-only. If the program only needs somewhere for temporary "
                f"files, run it with HOME={self.sandbox.backend.temp_dir(profile)}."
            )
        if code and _READ_ONLY.search(tail):
            yield (
                "The sandbox may be the cause: it keeps git's hooks, settings files and all that "
                f"is outside the project read-only. {self._how_to_open('allowWrite')}"
            )

    def _absolute(self, text: str) -> str:
        path = _HOME.sub(lambda _: self.sandbox.profile.home, text)
        return os.path.normpath(os.path.join(self.folder, path))

    def _is_hidden_by_default(self, path: str) -> bool:
        """This does not ask whether the path exists, so that the note gives nothing away."""
        layout = self.layout
        if is_under(path, *layout.secrets, *layout.shown_links):
            return False
        return is_under(path, *layout.hidden_by_default) and layout.access(path) is Access.HIDDEN

    def _how_to_open(self, key: str) -> str:
        profile = self.sandbox.profile
        who = "the user" if profile.is_admin else "an administrator"
        advice = f"To open a folder, {who} can add it to sandbox.filesystem.{key} in sayso.yaml."
        if profile.is_admin and profile.config.allow_unsandboxed_commands:
            advice += " For one command, call again with unsandboxed."
        return advice


def _paths_in(command: str, output: str) -> Iterator[str]:
    """Yield the paths that a command names, and those that its error messages name."""
    in_command = _PATH.findall(command)
    in_errors = _PATH.findall("\n".join(filter(_MISSING.search, output.splitlines())))
    for path in (*in_command, *in_errors):
        if path.startswith(".."):
            # A relative path may start anywhere, as an import's does, so both must name it.
            if path in in_command and path in in_errors:
                yield path
        elif "/" in path:
            yield path
    if _WHOLE_HOME.search(command):
        yield "~"

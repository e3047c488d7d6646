"""Tells the model which package mirrors the user's and the project's settings name."""

import contextlib
from collections.abc import Iterable, Iterator

from sayso.domain.errors import SaysoError
from sayso.policy.rules import RuleKind
from sayso.policy.ruleset import Rules
from sayso.sandbox.package_settings import (
    PROJECT_FILES,
    Mirror,
    ToolSettings,
    account_settings,
    parse_settings,
)
from sayso.sandbox.profile import Profile
from sayso.sandbox.repositories import read_small_file
from sayso.tools.fs.workspace import Workspace

_MAX_HOSTS = 10
_HEADING = "Package mirrors are set up. Name a tool's mirrors in allow_hosts when it installs:"
_PUBLIC = "A tool that has no mirror, or only extra ones, also needs its public registry's hosts."
_LOGIN = "Commands are not given a mirror's login. If one refuses them, tell the user."


def describe_mirrors(workspace: Workspace, rules: Rules, profile: Profile) -> str:
    """Return a paragraph that lists the mirrors, or an empty string if there are none.

    It holds only hosts, since any other part of an address may be a token.
    """
    own = account_settings(profile, with_untrusted=True)
    sources = [(f"the user's {settings.tool} settings", settings) for settings in own]
    sources += _project_settings(workspace, rules)
    lines = [
        f"- In {source}: {_hosts_of(settings.mirrors)}"
        for source, settings in sources
        if settings.mirrors
    ]
    if not lines:
        return ""
    has_login = any(mirror.has_login for _, settings in sources for mirror in settings.mirrors)
    return "\n".join(["\n", _HEADING, *lines, f"{_PUBLIC} {_LOGIN}" if has_login else _PUBLIC])


def _project_settings(workspace: Workspace, rules: Rules) -> Iterator[tuple[str, ToolSettings]]:
    if rules.malformed_files:
        return  # A rule that cannot be read may deny these files.
    for tool, name in PROJECT_FILES:
        with contextlib.suppress(OSError, SaysoError):
            target = workspace.checked_target(name)
            if not any(rules.for_path(RuleKind.READ, target, restricting=True)):
                content = read_small_file(str(workspace.resolve(name)))
                yield f"the project's {name}, for {tool}", parse_settings(tool, name, content)


def _hosts_of(mirrors: Iterable[Mirror]) -> str:
    hosts = sorted({mirror.host + (" (extra)" if mirror.is_extra else "") for mirror in mirrors})
    if (more := len(hosts) - _MAX_HOSTS) > 0:
        hosts[_MAX_HOSTS:] = [f"and {more:,} more"]
    return ", ".join(hosts)

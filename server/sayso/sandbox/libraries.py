"""Decides which files outside a project are installed libraries that a command could read.

A command can read far more, such as all of /etc, but it is behind a card and `read_file` is not.
"""

import os
import stat
import sys
from pathlib import Path

from sayso.domain.paths import is_under
from sayso.sandbox import credentials
from sayso.sandbox.layout import Access
from sayso.sandbox.layout_builder import build_layout
from sayso.sandbox.profile import Profile
from sayso.sandbox.toolchains import settings_files, toolchain_paths

_SYSTEM_LIBRARIES = (
    *("/usr/lib", "/usr/lib64", "/usr/include", "/usr/share", "/usr/src", "/nix/store"),
    *("/usr/local/lib", "/usr/local/include", "/usr/local/share", "/usr/local/go"),
    *("/usr/local/Cellar", "/opt/homebrew/Cellar", "/opt/homebrew/lib", "/Library/Frameworks"),
    *("/Library/Developer", "/Applications/Xcode.app", f"{os.path.realpath(sys.base_prefix)}/lib"),
)
_PERSONAL = ("bin", ".local/bin", ".config/mise")
_PACKAGE_FOLDERS = {"site-packages", "dist-packages", "node_modules"}
# A command has its own, and the server's /proc holds its keys.
_NOT_SHARED = ("/proc", "/sys", "/dev", "/run")


def is_readable_library(real: str, profile: Profile) -> bool:
    """Whether a command would see this library's file just as it is on disk. This may block."""
    if is_under(real, *_NOT_SHARED) or not _is_library(real, profile):
        return False
    layout = build_layout(profile, guards=False)
    is_shown = layout.access(real) is not Access.HIDDEN and real not in layout.copies
    return is_shown and not _needs_roots_rights(real)


def _is_library(real: str, profile: Profile) -> bool:
    # `allowRead` may open these to commands, which does not make them libraries.
    private = (*settings_files(profile), *map(profile.in_home, credentials.IN_HOME))
    is_cached = is_under(real, profile.cache)  # The cache is in Sayso's own, private folder.
    if is_under(real, *map(os.path.realpath, private)) and not is_cached:
        return False
    return (
        is_cached
        or is_under(real, *_SYSTEM_LIBRARIES)
        or not _PACKAGE_FOLDERS.isdisjoint(real.split("/"))
        or is_under(real, *_toolchains(profile))
    )


def _toolchains(profile: Profile) -> list[str]:
    """The toolchains' real paths. A link that a command could have made is not followed."""
    # A user's own scripts, and the variables that mise sets, often hold credentials.
    personal = [profile.in_home(name) for name in _PERSONAL]
    personal += filter(None, profile.environment.variables.get("PATH", "").split(":"))
    folders = set(map(os.path.normpath, personal))
    return [
        os.path.realpath(path)
        for path in map(os.path.normpath, toolchain_paths(profile))
        if path.startswith("/") and not profile.is_command_writable(path)
        if folders.isdisjoint((path, os.path.dirname(path)))
    ]


def _needs_roots_rights(real: str) -> bool:
    """Whether only root's capabilities open the file. A command has none of them."""
    if os.getuid() != 0:
        return False
    for path in filter(os.path.exists, (real, *map(str, Path(real).parents))):
        status = os.stat(path)
        shift = 6 if status.st_uid == 0 else 3 if status.st_gid == os.getgid() else 0
        if not status.st_mode >> shift & (stat.S_IROTH if path == real else stat.S_IXOTH):
            return True
    return False

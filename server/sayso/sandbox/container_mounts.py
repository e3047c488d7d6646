"""Chooses which of the host's paths a container sees, and writes them as the engine's options."""

import csv
import io
import os
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sayso.domain.errors import SandboxFailed
from sayso.domain.paths import is_under
from sayso.sandbox.guards import mount_points
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.mounts import Mount, blank_file, kept_in_tmp, listed_sockets
from sayso.sandbox.profile import Profile

# The image supplies these, so the host's are never mounted whole.
_SYSTEM = (
    *("/usr/bin", "/usr/sbin", "/usr/lib", "/usr/local/bin", "/usr/local/lib", "/bin", "/sbin"),
    *("/lib", "/lib64", "/etc", "/proc", "/sys", "/dev", "/var/run", f"/run/user/{os.getuid()}"),
)
# Whoever reaches an engine's socket, settings or store can start a container with any mount.
_ENGINE_SETTINGS = (".docker", ".config/containers")
_ENGINE_PATHS = (
    *("/run/docker.sock", "/run/docker", "/run/podman", "/run/containerd", "/var/lib/containers"),
    *(f"/run/user/{os.getuid()}/{name}" for name in ("docker.sock", "podman", "containers")),
    *(".colima", ".lima", ".orbstack", ".rd", "Library/Containers/com.docker.docker"),
    ".local/share/containers",
)
_ENGINE_PATH_VARIABLES = (
    *("DOCKER_HOST", "CONTAINER_HOST", "DOCKER_CONFIG"),
    *("CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF"),
)


def engine_paths(profile: Profile) -> list[str]:
    """The engines' sockets and folders that exist, and their settings whether or not they do."""
    usual = (path if path[0] == "/" else profile.in_home(path) for path in _ENGINE_PATHS)
    values = filter(None, map(profile.environment.get, _ENGINE_PATH_VARIABLES))
    named = (value.removeprefix("unix://") for value in values)
    return [
        *filter(os.path.exists, usual),
        *map(profile.in_home, _ENGINE_SETTINGS),
        *(path for path in named if path.startswith("/")),
    ]


def mount_option(mount: Mount) -> str:
    """Both engines read it as a row of CSV, so a comma or a quote in a path stays in that path."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.target}"]
    row = io.StringIO()
    csv.writer(row).writerow(fields if mount.is_writable else [*fields, "readonly"])
    return "--mount=" + row.getvalue().removesuffix("\r\n")


class MountTable:
    """One container's mounts. An engine takes one for each path, and sorts them by depth."""

    def __init__(self, profile: Profile, layout: Layout, folder: Path) -> None:
        """`folder` will hold the empty folders and copies that cover the host's paths."""
        self._profile = profile
        self._layout = layout
        self._folder = folder
        self._mounts: dict[str, Mount] = {}

    def fill(self, planned: list[Mount], *, has_private_tmp: bool) -> None:
        profile, layout = self._profile, self._layout
        self._folder.mkdir()
        kept = kept_in_tmp(profile) if has_private_tmp else []
        for path in sorted({*filter(os.path.exists, kept), *self._readable_paths()}):
            if not self._shows_host(path):
                self._mounts[path] = Mount(path, path)
        if has_private_tmp:
            self._mounts["/tmp"] = Mount("/tmp", profile.scratch, is_writable=True)

        for mount in planned:
            if mount.is_writable and _is_system(mount.target):
                problem = f"A container cannot write {mount.target}, since the image supplies it."
                raise SandboxFailed(problem, "allow a folder inside it instead")
            is_missing = mount.is_optional and not os.path.exists(str(mount.source))
            is_cover = layout.paths.get(mount.target) is Access.HIDDEN
            is_needed = mount.target == profile.home or self._shows_host(mount.target)
            if not (is_missing or _is_system(mount.target)) and (is_needed or not is_cover):
                self._mounts[mount.target] = mount
        for path, content in layout.copies.items():
            outer = self._nearest(path)
            if outer and outer.source != profile.scratch:
                copy = self._folder / f"copy-{len(os.listdir(self._folder))}"
                copy.write_bytes(content)
                self._mounts[path] = Mount(path, str(copy))
        self._cover_engines_and_sockets()
        self._protect_inner_mounts()

    def _readable_paths(self) -> Iterator[str]:
        """Yield what commands must read, of all that the layout leaves readable with the system."""
        profile, layout = self._profile, self._layout
        paths = [profile.root, *profile.rules.places.additional, *profile.writable]
        paths += profile.resolve_grants(profile.config.filesystem.allow_read)
        if layout.repository:
            paths += [layout.repository.top, *layout.repository.writable()]
            paths += (f"{top}/.git" for top in layout.repository.worktrees().values())
        settings = (*layout.git_configs, *profile.package_paths, *profile.certificates)
        paths += (path for path in settings if not is_under(path, "/etc", "/usr"))
        for path in paths:
            is_real = os.path.exists(path) and os.path.realpath(path) == path
            if is_real and layout.nearest_listed(path) == "/" and not _is_system(path):
                yield path

    def _nearest(self, path: str) -> Mount | None:
        """The mount that a path is at or in."""
        places = map(str, (path, *Path(path).parents))
        return next((self._mounts[place] for place in places if place in self._mounts), None)

    def _shows_host(self, path: str) -> bool:
        """Whether a command would find the host's own file at this path."""
        mount = self._nearest(path)
        return mount is not None and mount.source == mount.target

    def _cover_engines_and_sockets(self) -> None:
        profile = self._profile
        paths = [os.path.realpath(path) for path in engine_paths(profile)]
        for target in list(self._mounts):  # A setting may have opened a part of one.
            if is_under(target, *paths) and not is_under(target, profile.root):
                del self._mounts[target]
        if sys.platform == "linux":
            paths += listed_sockets()
        for path in sorted(paths):
            if os.path.exists(path) and self._shows_host(path):
                source = None if os.path.isdir(path) else blank_file(profile, readable=False)
                self._mounts[path] = Mount(path, source, mode=0o555)

    def _protect_inner_mounts(self) -> None:
        """An engine leaves a disk writable that is mounted inside a read-only folder."""
        if sys.platform == "linux":
            for path in sorted(mount_points(Path("/proc/self/mountinfo").read_bytes())):
                outer = self._nearest(path)
                if (
                    outer
                    and self._shows_host(path)
                    and not outer.is_writable
                    and os.path.exists(path)
                ):
                    self._mounts[path] = Mount(path, path)

    def guards(self) -> list[str]:
        """The mounts without which a command could read or write too much."""
        holes = set(self._layout.holes())
        return [
            path
            for path, mount in self._mounts.items()
            if path in holes or not (mount.is_writable or mount.source == path)
        ]

    def options(self) -> list[str]:
        """Make the empty folders, with the mount points and links in them, and list the mounts."""
        empty = {
            path: self._folder / f"empty-{index}"
            for index, (path, mount) in enumerate(self._mounts.items())
            if mount.source is None
        }
        for folder in empty.values():
            folder.mkdir()

        def place(path: str) -> Path | None:
            """Where a path is on the host, if it is in a folder that is Sayso's to fill."""
            outer = self._nearest(os.path.dirname(path))
            if outer and outer.target in empty:
                made = empty[outer.target] / os.path.relpath(path, outer.target)
                made.parent.mkdir(parents=True, exist_ok=True)
                return made
            if (
                outer
                and outer.source == self._profile.scratch
                and Path(path).parent == Path("/tmp")
            ):
                made = Path(self._profile.scratch, os.path.basename(path))
                if made.is_symlink():  # An earlier command left it.
                    made.unlink()
                return made
            return None

        # A mount point that the engine made would belong to root, and could not be removed.
        for path, mount in self._mounts.items():
            if (point := place(path)) and not os.path.lexists(point):
                if mount.source is None or os.path.isdir(mount.source):
                    point.mkdir(exist_ok=True)
                else:
                    os.close(os.open(point, os.O_CREAT | os.O_NOFOLLOW, 0o600))
        for link, target in self._layout.shown_links.items():
            if (point := place(link)) and not os.path.lexists(point):
                point.symlink_to(target)
        for path, folder in empty.items():
            folder.chmod(self._mounts[path].mode)
        return [
            mount_option(replace(mount, source=mount.source or str(empty[path])))
            for path, mount in self._mounts.items()
        ]


def _is_system(path: str) -> bool:
    return any(is_under(folder, path) for folder in _SYSTEM)

"""The mounts that enforce a layout, for the back ends that give a command its own."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from sayso.config.sandbox import SandboxConfig
from sayso.domain.errors import SandboxFailed
from sayso.domain.paths import is_under
from sayso.sandbox.backend import Backend, Launch
from sayso.sandbox.command_folder import CleanupRecord, folders_for_placeholders
from sayso.sandbox.git_config import ConfigDraft
from sayso.sandbox.git_ignores import empty_repository, exclude_guarded_paths
from sayso.sandbox.git_view import BORROWED_FOLDER, GitView
from sayso.sandbox.layout import Access, Layout
from sayso.sandbox.placeholders import is_placeholder, placeholder_at, restore_link
from sayso.sandbox.profile import Profile
from sayso.sandbox.repositories import read_small_file

MAX_MOUNTS = 1_000


@dataclass(frozen=True)
class Mount:
    """What a command sees at `target`. It covers any earlier mount there."""

    target: str
    source: str | None
    """A path on the host, or None for an empty folder."""
    is_writable: bool = False
    is_optional: bool = False
    """Whether it is left out if the source is missing."""
    mode: int = 0o755
    """The mode of the empty folder."""


class MountingBackend(Backend):
    """A back end that enforces a layout with mounts, and gives commands a private /tmp."""

    mounts_git_views = True

    def temp_dir(self, profile: Profile) -> str:
        return profile.scratch if is_under("/tmp", profile.root, *profile.writable) else "/tmp"

    def scratch_path_on_host(self, profile: Profile, path: str) -> str | None:
        if self.temp_dir(profile) != "/tmp":
            return super().scratch_path_on_host(profile, path)
        is_private = is_under(path, "/tmp") and not is_under(path, *kept_in_tmp(profile))
        return profile.scratch + path.removeprefix("/tmp") if is_private else None

    def build_layout(self, profile: Profile) -> Layout:
        layout = super().build_layout(profile)
        for folder in layout.hidden_by_default:
            # The private /tmp already covers it, and a mount would leave its name there.
            if self.scratch_path_on_host(profile, folder):
                layout.paths.pop(folder, None)
        return layout

    def plan_mounts(self, profile: Profile, launch: Launch) -> tuple[list[Mount], dict[str, str]]:
        """Put placeholders and drafts of git's config in place until the command ends.

        Returns the mounts, and the links that the launcher must mount over git's configs.
        The layout's `copies` and `shown_links` are left to the back end.
        """
        layout = launch.layout
        if len(layout.paths) > MAX_MOUNTS:
            problem = f"The sandbox would have to guard over {MAX_MOUNTS:,} separate paths."
            raise SandboxFailed(problem, "deny their folders, in place of each file")
        view_config = _open_git_view(profile, launch)
        drafts = self._config_drafts(profile.config, launch)
        _guard_missing_paths_and_links(launch, drafts)
        for draft in drafts:
            draft.create()
            launch.afterwards(draft.apply, profile)
        ignored = exclude_guarded_paths(layout)

        mounts = list(_layout_mounts(layout, profile))
        for draft in filter(None, (view_config, *drafts)):
            mounts.append(Mount(draft.mount_point, str(draft.folder), is_writable=True))
        for draft in drafts:
            # The link cannot be mounted over a scrubbed copy, so an empty file covers the tokens.
            if layout.copies.pop(draft.config, None):
                mounts.append(Mount(draft.config, blank_file(profile, readable=True)))
        if ignored:
            stand_in = empty_repository(launch.folder / "placeholder")
            mounts += (Mount(path, stand_in) for path in ignored)
        return mounts, {f"{draft.mount_point}/link": draft.config for draft in drafts}

    def _config_drafts(self, config: SandboxConfig, launch: Launch) -> list[ConfigDraft]:
        drafts = []
        for index, path in enumerate(sorted(launch.layout.editable_configs)):
            content = launch.layout.copies.get(path) or read_small_file(path)
            draft = ConfigDraft(path, launch.folder / f"config-{index}", content)
            is_free = not os.path.lexists(draft.mount_point) or is_placeholder(draft.mount_point)
            if content and is_free and self.keeps_git_settings(config):
                drafts.append(draft)
        return drafts


def _open_git_view(profile: Profile, launch: Launch) -> ConfigDraft | None:
    """Sync a worktree's view now and after the command. Returns the draft that is its config."""
    layout = launch.layout
    view, repository = layout.git_view, layout.repository
    if view is None or repository is None:
        return None
    if note := view.sync(repository.git_dir):  # It is about an earlier command, or a running one.
        launch.notes.append(note)

    config = f"{repository.common}/config"
    content = layout.copies.pop(config, None) or read_small_file(config)
    draft = ConfigDraft(config, launch.folder / "shared-config", content)
    draft.create()

    def publish() -> str | None:
        try:
            return view.sync(repository.git_dir, has_changed_config=draft.read() != content)
        except SandboxFailed as error:
            return f"{error.problem} The command's work in git is kept for the next attempt."

    launch.afterwards(publish)
    if config in layout.editable_configs:
        layout.editable_configs.remove(config)
        launch.afterwards(draft.apply, profile)
    return draft


def kept_in_tmp(profile: Profile) -> list[str]:
    """The entries of the host's /tmp that stay visible, because commands need something in them."""
    return sorted(
        {"/".join(p.split("/")[:3]) for p in profile.needed_paths if p.startswith("/tmp/")}
    )


def _guard_missing_paths_and_links(launch: Launch, drafts: list[ConfigDraft]) -> None:
    """Put placeholders in the project until the command ends, and then put back changed links."""
    layout = launch.layout
    wanted = layout.reserved | dict.fromkeys(draft.mount_point for draft in drafts)
    folders = folders_for_placeholders(wanted, launch.folder)
    CleanupRecord(placeholders=folders, links=layout.links).save(launch.folder)

    for path, content in wanted.items():
        if launch.stack.enter_context(placeholder_at(path, content, folders[path])):
            continue
        layout.paths.pop(path, None)
        drafts[:] = [draft for draft in drafts if draft.mount_point != path]
    for link, target in layout.links.items():
        launch.afterwards(restore_link, link, target)


def blank_file(profile: Profile, *, readable: bool) -> str:
    """An empty file to mount over a hidden one."""
    path = profile.environment.sandbox_dir / ("empty" if readable else "sealed")
    with contextlib.suppress(FileExistsError):
        path.touch(0o444 if readable else 0, exist_ok=False)
    return str(path)


def listed_sockets() -> list[str]:
    """The paths of the Unix sockets in this machine's network namespace, on Linux."""
    table = os.fsdecode(Path("/proc/net/unix").read_bytes())
    listed = map(os.path.realpath, set(re.findall(r"^(?:\S+ +){7}(/.*)$", table, re.M)))
    # One may be in a folder that only another account can enter.
    return [path for path in listed if os.path.exists(path) and Path(path).is_socket()]


def _layout_mounts(layout: Layout, profile: Profile) -> Iterator[Mount]:
    holes = layout.holes()
    for path, access in layout.paths.items():
        if layout.git_view and layout.repository and path == layout.repository.common:
            yield from _view_mounts(layout.git_view, path)
        elif access is Access.WRITE:
            own_holes = [
                hole for hole in holes if layout.nearest_listed(os.path.dirname(hole)) == path
            ]
            yield from _writable_mounts(path, own_holes)
        elif access is Access.READ:
            if path != "/":
                yield Mount(path, path)
        elif is_under(path, "/proc", "/dev"):
            continue
        # A hidden path in the project is made unreadable, or git would commit it as empty.
        elif os.path.isdir(path):
            has_mounts_inside = any(other.startswith(f"{path}/") for other in layout.paths)
            yield Mount(path, None, mode=0 if path in holes and not has_mounts_inside else 0o555)
        else:
            yield Mount(path, blank_file(profile, readable=path not in holes))


def _writable_mounts(folder: str, holes: list[str]) -> Iterator[Mount]:
    """Mount a writable folder so that a command cannot move a hole aside by renaming its parent.

    Linux will not rename a mount point, so each parent becomes one. Binding the folder once more
    covers those mounts, so files can still be renamed from one to another.
    """
    yield Mount(folder, folder, is_writable=True)
    ancestors = {str(parent) for hole in holes for parent in Path(hole).parents}
    if parents := sorted(path for path in ancestors if len(path) > len(folder)):
        for path in (*parents, folder):
            yield Mount(path, path, is_writable=True)


def _view_mounts(view: GitView, common: str) -> Iterator[Mount]:
    """Mount a worktree's view in place of the shared git folder. Its own git folder comes later.

    Every command gets the same mount points, so none can swap one for a link under the next.
    """
    yield Mount(common, view.folder, is_writable=True)
    yield Mount(f"{common}/worktrees", f"{view.folder}/worktrees")
    for name in ("hooks", "info", BORROWED_FOLDER):
        yield Mount(f"{common}/{name}", None, is_writable=True)

    shown = {name: name for name in ("hooks", "info/attributes")}
    shown |= {name: f"{BORROWED_FOLDER}/{name}" for name in ("objects", "lfs")}
    for name, place in shown.items():
        source = f"{common}/{name}"
        # A command in the user's checkout could link any but the hooks to something hidden.
        if name == "hooks" or os.path.realpath(source) == source:
            yield Mount(f"{common}/{place}", source, is_optional=True)

"""Implements `sayso extensions`."""

from collections.abc import Iterable

import click

from sayso.cli.local_runtime import (
    with_runtime_creating_database,
    with_runtime_database_optional,
)
from sayso.cli.output import escape_invisible, say
from sayso.config.extension import Extension
from sayso.domain.actors import COMMAND_LINE
from sayso.domain.errors import Conflict, Outdated, SaysoError
from sayso.domain.values import pluralize
from sayso.extensions.fetching import Origin
from sayso.extensions.installed import Installed, Record
from sayso.extensions.installer import Candidate, Installer
from sayso.extensions.review import Review, changed_files
from sayso.runtime import Runtime


@with_runtime_creating_database
async def install_extension(runtime: Runtime, origin: Origin, digest: str | None) -> bool:
    """Return whether the person trusted it."""
    installer = _installer(runtime)
    async with installer.fetch(origin) as candidate:
        name = candidate.extension.name
        # Some file systems take names that differ only in case for the same.
        for other in runtime.extensions.current.installed:
            if other.name.lower() == name.lower():
                help = f"run `sayso extensions update {other.name}`, or remove it first"
                raise Conflict(f"The extension {other.name} is already installed.", help)
        _show(runtime, candidate.extension, candidate.record)
        return await _ask_and_trust(installer, candidate, digest)


@with_runtime_creating_database
async def update_extensions(
    runtime: Runtime, name: str | None, ref: str | None, digest: str | None
) -> bool:
    """Return whether all are now up to date. One that fails does not hold the others back."""
    chosen = [_installer(runtime).find(name)] if name else runtime.extensions.current.installed
    if not chosen:
        say("No extension is installed.")
    are_current = True
    for installed in chosen:
        try:
            are_current &= await _update(runtime, installed, ref, digest)
        except SaysoError as error:
            say(f"error: {installed.name} was not updated. {error}")
            are_current = False
    return are_current


async def _update(
    runtime: Runtime, installed: Installed, ref: str | None, digest: str | None
) -> bool:
    name, old = installed.name, installed.record
    if old is None:
        raise Conflict(installed.warning)
    installer = _installer(runtime)
    origin = old.origin.model_copy(update={"ref": ref or old.origin.ref})
    async with installer.fetch(origin) as candidate:
        extension, new = candidate.extension, candidate.record
        if extension.name != name:
            raise Conflict(f"It is now named {extension.name}.", "remove it, and install it again")
        if new.digest == old.digest and not installed.problem:
            if origin != old.origin:
                await installer.trust(candidate)
            say(f"{name} is up to date.")
            return True

        _show(runtime, extension, new, installed.extension)
        if installed.problem:
            say(f"The installed files will be replaced, since {installed.problem}.")
        old_root = runtime.extensions.root_of(name, old)
        _section("Changes to its files", changed_files(old, old_root, new, extension.root))
        return await _ask_and_trust(installer, candidate, digest)


@with_runtime_database_optional
async def show_extensions(runtime: Runtime, name: str | None) -> None:
    chosen = [_installer(runtime).find(name)] if name else runtime.extensions.current.installed
    if not chosen:
        say("No extension is installed.")
    for each in chosen:
        if each.extension is None or each.record is None:
            say(each.warning)
        elif name:
            _show(runtime, each.extension, each.record)
        else:
            say(f"{each.extension.title}, from {each.record.origin}")


@with_runtime_creating_database
async def remove_extension(runtime: Runtime, name: str) -> None:
    await _installer(runtime).remove(name)
    say(f"{name} is removed.")
    if any((data := runtime.extensions.data_folder(name)).glob("*/*")):
        say(f"What it stored is still in {data}.")


def _installer(runtime: Runtime) -> Installer:
    return Installer(runtime.extensions, runtime.config.current, runtime.database, COMMAND_LINE)


def _show(
    runtime: Runtime, extension: Extension, record: Record, earlier: Extension | None = None
) -> None:
    """Print an extension's parts. Beside an earlier version, mark those that come and go."""
    say(extension.title + (f", in place of {earlier.title}" if earlier else ""))
    if extension.description:
        say(extension.description)
    say(f"From {record.origin}" + (f", commit {record.commit[:12]}" if record.commit else ""))
    servers = runtime.mcp_config.current
    before = Review.of(earlier, servers).sections if earlier else None
    for title, lines in Review.of(extension, servers).sections.items():
        if before:
            gone = [f"- {line}" for line in before[title] if line not in lines]
            lines = [*gone, *(f"{' ' if x in before[title] else '+'} {x}" for x in lines)]
        _section(title, lines)
    say(f"\nIts {pluralize(len(record.files), 'file')} can be read in {extension.root}")
    say(f"Digest: {record.digest}")


def _section(title: str, lines: Iterable[str]) -> None:
    # A line break in a stranger's text could otherwise pass for a line of Sayso's.
    if shown := [f"  {escape_invisible(line)}".replace("\n", "\\n") for line in lines]:
        say("\n".join([f"\n{title}:", *shown]))


async def _ask_and_trust(installer: Installer, candidate: Candidate, digest: str | None) -> bool:
    name = candidate.extension.name
    if digest and digest != candidate.record.digest:
        raise Outdated("The content does not have that digest.", "look at it again")
    if candidate.extension.programs:
        say("Its hooks run in every conversation, and with your rights where there is no sandbox.")
        say("Its MCP servers always run with your rights.")
    if not digest and not click.confirm("Trust exactly this content?"):
        say(f"{name} was not trusted, so nothing has changed.")
        return False
    await installer.trust(candidate)
    say(f"{name} is trusted and active.")
    return True

"""Checks a user's grants before git connects, or reads a folder, as the server's account."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from sayso.config.environment import Environment
from sayso.config.operator import OperatorConfig
from sayso.domain.errors import Forbidden
from sayso.domain.git_addresses import GitAddress, local_folder_of
from sayso.domain.grants import GrantKind, Grants
from sayso.domain.paths import is_under
from sayso.domain.shapes import quoted
from sayso.tools.git.client import Git, strip_credentials
from sayso.tools.git.isolated_repo import ConfigEntry
from sayso.tools.git.known_forges import forge_logins


def check_address(address: str, grants: Grants, environment: Environment) -> None:
    """Raise Forbidden unless the user may clone from, or push to, this address or folder."""
    if grants.is_admin:
        return
    if (folder := local_folder_of(address)) is not None:
        _check_folder(folder, grants, environment)
    elif (parsed := GitAddress.parse(address)) is None:
        raise Forbidden(
            f"{quoted(strip_credentials(address))} is not a plain git address, "
            "so no grant covers it.",
            "write it as https://HOST/PATH or git@HOST:PATH, without `..`, a query or escapes",
            code="not_granted",
        )
    elif not grants.allows_address(parsed):
        raise grants.refusal(GrantKind.GIT, str(parsed))


def _check_folder(folder: str, grants: Grants, environment: Environment) -> None:
    if not os.path.isabs(folder) or "\0" in folder:
        problem = f"{quoted(folder)} is neither an address nor a full path, so no grant covers it."
        raise Forbidden(problem, "give the repository's address or full path", code="not_granted")

    # Git tries each of these in turn.
    base = folder.rstrip("/") or "/"
    suffixed = (f"{base}{suffix}" for suffix in ("/.git", ".git/.git", ".git"))
    real_paths = [os.path.realpath(path) for path in (base, *filter(os.path.lexists, suffixed))]
    if not all(map(grants.allows_folder, real_paths)):
        raise grants.refusal(GrantKind.GIT, os.path.normpath(folder))

    off_limits = (*grants.project_folders, *map(str, environment.private_paths()))
    if any(is_under(path, *off_limits) for path in real_paths):
        problem = f"{quoted(folder)} is in a project or in Sayso's data, which no grant covers."
        help = "to work in a project, ask an administrator to make you a member"
        raise Forbidden(problem, help, code="not_granted")


def check_push(
    addresses: Iterable[str],
    settings: Iterable[ConfigEntry],
    root: Path,
    grants: Grants,
    environment: Environment,
) -> None:
    """Raise Forbidden unless the user may reach every address of a push from the project `root`."""
    if grants.is_admin:
        return
    for setting in settings:
        # Git and Git LFS would rewrite an address again after it has been checked.
        if setting.is_local and setting.key.startswith("url."):
            key = quoted(strip_credentials(setting.key))
            problem = f"The repository's git config rewrites addresses with {key}."
            help = "remove that setting, and give the remote its real address"
            raise Forbidden(problem, help, code="not_granted")

    is_clone = root.parent == environment.clones_dir
    for address in addresses:
        is_sample_remote = is_clone and address == f"{root}.git"
        if not is_sample_remote:
            check_address(address, grants, environment)


def for_connecting(
    git: Git, grants: Grants, config: OperatorConfig, environment: Environment
) -> Git:
    """Let git sign in with the forges' tokens, and keep it at the address that was checked."""
    options = [] if grants.is_admin else ["-c", "http.followRedirects=false"]
    variables = dict(git.variables)
    for index, login in enumerate(forge_logins(config, environment)):
        # Any user can read a command line, so the token goes in a variable.
        name = f"FORGE_TOKEN_{index}"
        variables[name] = login.token
        reply = f"printf 'username={login.user}\\npassword=%s\\n' \"${name}\""
        # Git asks this helper only for this site, and only if the operator's own have no answer.
        options += ["-c", f"credential.{login.site}.helper=!reply() {{ {reply}; }}; reply"]
    return replace(git, options=tuple(options), variables=variables)

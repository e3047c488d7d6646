"""The programs and settings in the home folder that commands need, though that folder is hidden."""

import os
from collections.abc import Iterator
from pathlib import Path

from sayso.domain.paths import is_under
from sayso.sandbox import caches, credentials
from sayso.sandbox.glob_paths import list_folder
from sayso.sandbox.profile import Profile

# Where a folder also holds logins, history or the user's own code, only its safe parts are listed.
IN_HOME = (
    *("bin", ".local/bin", ".local/lib", ".local/include", ".linuxbrew", ".nix-profile"),
    *(".asdf", ".tool-versions", ".local/share/mise", ".config/mise", ".local/state/mise"),
    # Python
    *(".pyenv", ".python-version", ".local/share/uv", ".config/uv", ".rye", ".pixi"),
    *(".virtualenvs", ".local/share/virtualenvs", ".local/pipx", ".local/share/pipx"),
    *(".local/share/pypoetry", ".local/share/hatch", ".local/share/pdm", ".config/ruff"),
    *(".conda", ".mamba", ".local/share/mamba", "micromamba", "mambaforge", "miniforge3"),
    *("miniconda", "miniconda3", "anaconda3", "opt/anaconda3", "opt/miniconda3"),
    # JavaScript
    *(".nvm", ".config/nvm", ".nvmrc", ".fnm", ".local/share/fnm", ".local/state/fnm_multishells"),
    *(".volta", ".nodenv", ".npm-global", ".local/share/pnpm", ".yarn", ".config/yarn/global"),
    *(".bun/bin", ".bun/install/global", ".deno/bin"),
    # Rust and Go
    *(".rustup", ".cargo/bin", ".cargo/env", "go/bin", ".goenv", ".gvm"),
    # The JVM
    *(".sdkman", ".jdks", ".jenv", ".m2/repository", ".m2/wrapper", ".m2/toolchains.xml"),
    *(".gradle/jdks", ".gradle/wrapper", ".local/share/coursier", "Android/Sdk"),
    # Other languages
    *(".rbenv", ".rvm", ".rubies", ".gem", ".local/share/gem", ".dotnet", ".nuget/packages"),
    *(".ghcup", ".cabal/bin", ".opam", ".juliaup", ".julia/juliaup", ".elan", "perl5"),
    *(".config/composer/vendor", ".mix", ".tfenv"),
    # Browsers for tests, and fonts for them
    *(".cache/puppeteer", ".cache/selenium", "Library/Caches/ms-playwright"),
    *(".fonts", ".local/share/fonts", ".config/fontconfig"),
    # Settings that hold no secrets
    *(".config/git/ignore", ".config/git/attributes", ".editorconfig", ".terminfo"),
    *("Library/Python", "Library/pnpm", "Library/Java"),
)
_PATH_VARIABLES = ("PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOROOT", "RUSTUP_HOME")
_BESIDE_BIN = ("lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "conda-meta")
_MAX_LINKS = 40


def toolchain_paths(profile: Profile) -> Iterator[str]:
    """Yield the paths to show. Some may be missing, and some may be links."""
    environment = profile.environment
    listed = [profile.in_home(name) for name in IN_HOME]
    listed += filter(None, map(environment.get, _PATH_VARIABLES))
    yield from listed
    yield from settings_files(profile)
    yield from caches.installed(profile)
    yield from profile.certificates
    yield from map(str, Path(profile.home, "sdk").glob("go1*"))

    # A folder on the PATH can belong to a toolchain that is not listed, or hold links to one.
    for folder in dict.fromkeys(environment.variables.get("PATH", "").split(":")):
        if folder.startswith("/") and _is_users_own(folder, profile):
            yield from _installation(folder, profile.home)
            yield from _linked_programs(folder, profile)


def settings_files(profile: Profile) -> list[str]:
    """The tools' settings that may hold a token. Commands get a copy without it."""
    return [*map(profile.in_home, credentials.SETTINGS_WITH_TOKENS), *caches.cargo_configs(profile)]


def _is_users_own(path: str, profile: Profile) -> bool:
    """Whether it is in the home folder, and no command can have made it or a link to it."""
    real = os.path.realpath(path)
    if real == profile.home or not is_under(real, profile.home):
        return False
    return not any(map(profile.is_command_writable, (real, *symlinks_in_path(path))))


def _linked_programs(folder: str, profile: Profile) -> Iterator[str]:
    for entry in list_folder(folder):
        # A link to a neighbour needs nothing more, and conda has hundreds of them.
        if not entry.is_symlink() or "/" not in os.readlink(entry.path):
            continue
        if os.path.isfile(entry.path) and _is_users_own(entry.path, profile):
            yield entry.path
            parent = os.path.dirname(os.path.realpath(entry.path))
            if os.path.basename(parent) == "bin":
                yield from _installation(parent, profile.home)


def _installation(folder: str, home: str) -> Iterator[str]:
    """Yield a folder of programs and, if it is a `bin`, the libraries beside it."""
    yield folder
    prefix, name = os.path.split(os.path.normpath(folder))
    # ~ and ~/.local are left out, since their `share` holds the data of every application.
    if name == "bin" and os.path.realpath(prefix) not in (home, f"{home}/.local"):
        yield from (f"{prefix}/{beside}" for beside in _BESIDE_BIN)


def symlinks_in_path(path: str) -> dict[str, str]:
    """The links that the kernel follows to reach a path, each with its target."""
    links: dict[str, str] = {}
    reached = "/"
    remaining = path.split("/")
    for _ in range(_MAX_LINKS):
        while remaining and not os.path.islink(step := os.path.join(reached, remaining[0])):
            reached = os.path.normpath(step)
            del remaining[0]
        if not remaining:
            break
        links[step] = target = os.readlink(step)
        remaining[:1] = target.split("/")
        if target.startswith("/"):
            reached = "/"
    return links

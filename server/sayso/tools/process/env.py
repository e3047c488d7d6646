"""Filters the server's environment variables before they are passed to another program."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

# This is an allowlist, because a secret can have any name.
_ALLOWED = (
    *("PATH", "HOME", "USER", "LOGNAME", "SHELL", "LANG", "LANGUAGE", "LC_*", "TZ", "TMPDIR"),
    *("XDG_*_HOME", "XDG_*_DIRS", "SSL_CERT_FILE", "SSL_CERT_DIR", "*_CA_BUNDLE"),
    *("NODE_EXTRA_CA_CERTS", "GIT_SSL_CAINFO", "PIP_CERT", "*_PROXY", "*_proxy"),
    *("GIT_AUTHOR_NAME", "GIT_AUTHOR_EMAIL", "GIT_COMMITTER_NAME", "GIT_COMMITTER_EMAIL"),
    *("EMAIL", "GIT_CONFIG_GLOBAL"),
    *("PYENV_ROOT", "NVM_DIR", "JAVA_HOME", "GOPATH", "GOROOT", "CARGO_HOME", "RUSTUP_HOME"),
)
# With `true` as its editor, git keeps the message that it proposes, as `rebase --continue` needs.
_UNATTENDED = {"TERM": "dumb", "PAGER": "cat", "GIT_EDITOR": "true", "GIT_TERMINAL_PROMPT": "0"}


def without_server_secrets(variables: Mapping[str, str]) -> dict[str, str]:
    return {k: v for k, v in variables.items() if not k.startswith(("ANTHROPIC_", "SAYSO_"))}


def command_environment(variables: Mapping[str, str], pass_env: Iterable[str]) -> dict[str, str]:
    """The variables for a command: the allowlist, and any that match a glob in `pass_env`."""

    def matches(name: str, patterns: Iterable[str]) -> bool:
        return any(fnmatchcase(name, pattern) for pattern in patterns)

    return _UNATTENDED | {
        name: value
        for name, value in without_server_secrets(variables).items()
        if matches(name, pass_env)
        or (matches(name, _ALLOWED) and not _is_proxy_with_login(name, value))
    }


def _is_proxy_with_login(name: str, value: str) -> bool:
    return name.lower().endswith("_proxy") and "@" in value

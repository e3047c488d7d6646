"""Picks the credentials out of a secret file's text, and leaves its ordinary settings alone."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote

# NAME=value, NAME: value and "name": "value", as in .env, INI, YAML, TOML and JSON files.
# The value is only looked ahead at, since it may hold further settings, as a query string does.
_SETTING = re.compile(
    r"""(?<![\w.-])(?P<name>[A-Za-z_][\w.-]{0,100})["']?[ \t]{0,40}[=:](?!//)[ \t]{0,40}
    (?= "(?P<double>(?:[^"\\\n]|\\.){0,8000})"
      | '(?P<single>[^'\n]{0,8000})'
      | (?P<bare>[^\s{\[][^\n]{0,1000}) )""",
    re.VERBOSE,
)
_QUOTED_LINES = re.compile(
    r"""^(?:export )?(\w{1,100})=(["'`])((?:(?!\2).){1,8000})\2$""", re.MULTILINE | re.DOTALL
)
_COMMENT = re.compile(r"\s#.*")
_SECRET_NAME = re.compile(
    r"secret|passw|passphrase|private.?key|key.?data"
    r"|(pass|pwd|_pw|token|key|credentials?|salt|pepper|auth|authorization|_pat)s?(_base|_?\d+)?$",
    re.IGNORECASE,
)
# A name such as API_KEY_PROD says less, so its value must look like a token too.
_QUALIFIED_NAME = re.compile(r"(key|token|pass|pwd)[_.-]", re.IGNORECASE)
_TOKEN = re.compile(r"[\w+=-][\w+/=.-]{15,}")
# A name such as TOKEN_FILE or PUBLIC_KEY mentions a secret without holding one.
_METADATA_NAME = re.compile(
    r"([_.-]|(?-i:(?<=[a-z])(?=[A-Z])))"
    r"(file|path|dir|url|uri|name|length|ttl|expiry|timeout|enabled|required|rounds"
    r"|region|project|backend|provider|algorithm|hashers?|email|header)$"
    r"|public|publishable|^(old)?pwd$",
    re.IGNORECASE,
)
_NOT_A_CREDENTIAL = re.compile(
    r"(?i:true|false|yes|no|on|off|null|none)|[01|>]|\$\{\w+\}|\$[A-Z_]+|(~|\.{0,2})/[a-z_./-]+"
    r"|https?://[a-z_./-]+"
)
_USER_OR_DATABASE_NAME = re.compile(r"(name|user|db|database)$", re.IGNORECASE)
_FIELD_KEY_NAME = re.compile(
    r"^key$|(sort|partition|primary|foreign|range|cache|routing|storage|state).?key$", re.IGNORECASE
)
_IDENTIFIER = re.compile(r"[a-z]+([_.-][a-z]+)*")
_GIT_HEADER = re.compile(r"^[ \t]*extraheader[ \t]*=.*[ :]([^\s\"]{8,})\"?[ \t]*$", re.I | re.M)
_USER_INFO = re.compile(r"://(?P<user>[^\s/:@]{0,300})(?::(?P<password>[^\s/]{1,500}))?@")
_NETRC_ENTRY = re.compile(r"^[ \t]*(machine[ \t]+[^\s=]|default(?!\S)(?![ \t]*=))", re.MULTILINE)
_NETRC_PASSWORD = re.compile(r"^[ \t]*#.*|(?<!\S)password[ \t]+(\S+)", re.MULTILINE)
_PGPASS_LINE = re.compile(r"^[^\s:#]+:(?:\d+|\*):[^\s:]+:[^\s:]+:(\S+)$", re.MULTILINE)
_KEY_LINE = re.compile(r"^[ \t]*([A-Za-z0-9+/]{16,}={0,2})[ \t]*$", re.MULTILINE)
_LONG_WORD = re.compile(r"[A-Za-z0-9]{20,}")


@dataclass(frozen=True)
class Secret:
    """One credential, and the name that its mask shows."""

    name: str
    value: str
    prefix: str = ""
    """If set, the value is masked only after this text, because it is also an ordinary word."""

    @property
    def looks_generated(self) -> bool:
        return len(self.value) >= 16 and _is_random(self.value)


def secrets_in(text: str) -> Iterator[Secret]:
    """The credentials in the text of a file such as `.env`, `.netrc` or a private key."""
    text = text.replace("\r\n", "\n")
    settings = list(_SETTING.finditer(text))
    names = {_value_of(each) for each in settings if _USER_OR_DATABASE_NAME.search(each["name"])}
    for setting in settings:
        yield from _in_setting(setting, names)
    yield from _in_urls(text, names)
    for name, _, value in _QUOTED_LINES.findall(text):
        if _SECRET_NAME.search(name) and not _METADATA_NAME.search(name):
            lines = filter(_TOKEN.fullmatch, value.split("\n"))
            yield from (Secret(name, line) for line in lines if _is_random(line))

    logins = _NETRC_PASSWORD.finditer(text) if _NETRC_ENTRY.search(text) else ()
    for found in (*logins, *_PGPASS_LINE.finditer(text)):
        if found[1]:  # Otherwise it is a comment.
            yield from _spellings("password", found[1], text[found.start() : found.start(1)])
    for line in _KEY_LINE.finditer(text):
        yield Secret("key", line[1])


def secrets_in_git_config(text: str) -> Iterator[Secret]:
    """The tokens in remotes' addresses and in extra HTTP headers."""
    yield from _in_urls(text, set())
    yield from (Secret("token", token) for token in _GIT_HEADER.findall(text))


def _value_of(setting: re.Match[str]) -> str:
    if setting["bare"]:
        return _COMMENT.sub("", setting["bare"]).strip()
    return setting["double"] or setting["single"] or ""


def _is_credential(setting: re.Match[str]) -> bool:
    name, value = setting["name"], _value_of(setting)
    if _METADATA_NAME.search(name):
        return False
    is_token = _TOKEN.fullmatch(value) and _is_random(value)
    return bool(_SECRET_NAME.search(name) or (is_token and _QUALIFIED_NAME.search(name)))


def _in_setting(setting: re.Match[str], names: set[str]) -> Iterator[Secret]:
    """Yield a setting's secrets. A password may equal a user or database name in `names`."""
    name, value = setting["name"], _value_of(setting)
    if not value or _NOT_A_CREDENTIAL.fullmatch(value):
        return

    if "PRIVATE KEY-----" in value:
        # A key on one line has `\n` for its line ends, and a program prints it on many.
        yield from (Secret(name, line) for line in _KEY_LINE.findall(value.replace("\\n", "\n")))
    elif _is_credential(setting):
        quoting = setting.lastgroup or "bare"
        as_written = setting.string[setting.start() : setting.start(quoting)]
        may_be_a_name = value in names or _FIELD_KEY_NAME.search(name)
        if may_be_a_name and _IDENTIFIER.fullmatch(value):
            yield from (Secret(name, value, prefix) for prefix in (as_written, f"{name}="))
            return
        yield from _spellings(name, value, as_written)
        yield from _spellings(name, value, f"{name}=")
        if quoting == "double":
            yield from _spellings(name, re.sub(r'\\(["\\$`])', r"\1", value), f"{name}=")
        if quoting == "bare" and (first := re.split(r"[;&\"]", value)[0]):
            yield from _spellings(name, first, as_written)
    else:
        yield from (Secret(name, word) for word in _LONG_WORD.findall(value) if _is_random(word))


def _in_urls(text: str, names: set[str]) -> Iterator[Secret]:
    for found in _USER_INFO.finditer(text):
        user, password = found["user"], found["password"]
        is_a_name = password == user or password in names
        if password and is_a_name and _IDENTIFIER.fullmatch(password):
            yield Secret("password", password, f"://{user}:")
        elif password and not _NOT_A_CREDENTIAL.fullmatch(password):
            yield from _spellings("password", password, f"://{user}:")
            yield from _spellings("password", unquote(password), f"://{user}:")
        if len(user) >= 16 and _is_random(user):
            yield Secret("token", user)


def _spellings(name: str, value: str, prefix: str) -> Iterator[Secret]:
    """Yield a value as it is, URL-encoded and JSON-escaped, or an ordinary word with its prefix."""
    if not _is_distinctive(value):
        yield Secret(name, value, prefix)
        return
    for spelling in {value, quote(value, safe=""), json.dumps(value)[1:-1]}:
        yield Secret(name, spelling)


def _is_distinctive(value: str) -> bool:
    """Whether a value can be masked everywhere. Masking `postgres` would garble ordinary code."""
    is_word = value.isalpha() and value[1:].islower()
    return len(value) >= 16 or (len(value) >= 8 and not is_word and not value.isdigit())


def _is_random(word: str) -> bool:
    return sum(map(str.isdigit, word)) >= 2 and any(map(str.isalpha, word))

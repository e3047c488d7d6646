"""Sets up a server's or a worker's log, as text or as JSON."""

import json
import logging
import re
from collections.abc import Mapping
from datetime import UTC, datetime
from urllib.parse import unquote

_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSW", re.I)
_MIN_SECRET_CHARS = 8
_LOGIN = re.compile(r"(?<=://)[^/\s]+(?=@)")
_TOKEN = r"\bsayso_[\w-]{43}|(?<=Bearer )[\w.~+/=-]+"


class RedactingFormatter(logging.Formatter):
    """A formatter that removes tokens, logins in URLs and the values of secret variables."""

    def __init__(self, variables: Mapping[str, str], as_json: bool) -> None:
        super().__init__("%(asctime)s %(levelname)s %(message)s")
        self._as_json = as_json
        secrets = {value.strip() for name, value in variables.items() if _SECRET_NAME.search(name)}
        for login in _LOGIN.findall(variables.get("SAYSO_DATABASE_URL", "")):
            password = login.partition(":")[2]
            secrets |= {password, unquote(password)}
        long = [each for each in secrets if len(each) >= _MIN_SECRET_CHARS]
        long.sort(key=len, reverse=True)
        self._secret = re.compile("|".join([*map(re.escape, long), _LOGIN.pattern, _TOKEN]))

    def _redact(self, text: str) -> str:
        return self._secret.sub("[redacted]", text)

    def format(self, record: logging.LogRecord) -> str:
        if not self._as_json:
            return self._redact(super().format(record))
        entry = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": self._redact(record.getMessage()),
            **getattr(record, "facts", {}),
        }
        if record.exc_info:
            entry["error"] = self._redact(self.formatException(record.exc_info))
        return json.dumps(entry)


def start_log(variables: Mapping[str, str], as_json: bool) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(RedactingFormatter(variables, as_json))
    logging.basicConfig(handlers=[handler])
    logging.captureWarnings(True)
    logging.getLogger("sayso").setLevel(logging.INFO)
    # A line for each request and decision is for programs, and would bury a person's sign-in link.
    logging.getLogger("sayso.trail").setLevel(logging.INFO if as_json else logging.WARNING)
    for name in ("procrastinate", "psycopg.pool"):  # These log every retry during an outage.
        logging.getLogger(name).setLevel(logging.ERROR)

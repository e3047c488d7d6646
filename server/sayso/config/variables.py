"""${NAME} and ${NAME:-default} in a config file."""

import re
from collections.abc import Mapping

from sayso.config.document import Document, KeyPath
from sayso.domain.shapes import quoted

_REFERENCE = re.compile(r"\$\$\{|\$\{([^{}]*)}|\$\{")
_INSIDE = re.compile(r"(?:env:)?([A-Za-z_]\w*)(?::-(.*))?", re.S | re.ASCII)


class Variables:
    def __init__(self, document: Document, values: Mapping[str, str]) -> None:
        self._document = document
        self._values = values
        self.used: set[str] = set()
        """The values that were filled in, which may be secrets."""

    def fill(self, text: str, place: KeyPath) -> str:
        def value(reference: re.Match[str]) -> str:
            if reference[0] == "$${":
                return "${"
            if not (inside := _INSIDE.fullmatch(reference[1] or "")):
                problem = f"{quoted(reference[0])} is not a variable that Sayso can fill in"
                help = "write ${NAME} or ${NAME:-default}, and set NAME where Sayso starts"
                raise self._document.error(place, problem, help)

            name, default = inside.groups()
            if found := self._values.get(name):
                self.used.add(found.strip())
                return found
            if default is None:
                help = f"set it where Sayso starts, or write ${{{name}:-default}}"
                raise self._document.error(place, f"the variable `{name}` is not set", help)
            return str(default)

        return _REFERENCE.sub(value, text)

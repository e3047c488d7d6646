"""Exports the audit log as lines of JSON or of CSV."""

import asyncio
import csv
import io
import json
import re
from collections.abc import AsyncIterator, Callable, Iterable
from typing import Literal

from sayso.audit.log import AuditFilter, AuditLog, Record
from sayso.store.queries import PageRequest

Format = Literal["csv", "jsonl"]

_BATCH_ENTRIES = 200
# A spreadsheet runs a cell that starts with one of these as a formula. Excel also starts a new
# cell at a semicolon in some locales, and at a comma once a cell has outgrown its size limit.
_FORMULA = "[=+@\uff1d\uff0b\uff0d\uff20-]"
_FORMULA_IN_TEXT = re.compile(rf'\A(?=[\t\r]|\s*{_FORMULA})|(?<=[;\r\n])(?=[ "]*{_FORMULA})')
_FORMULA_IN_JSON = re.compile(rf'(?<=[,;])((?: |\\")*)({_FORMULA})')
_JSON_STRING = re.compile(r'"(?:[^"\\]++|\\.)*+"')


async def export_entries(
    log: AuditLog, wanted: AuditFilter, format: Format
) -> AsyncIterator[bytes]:
    """Yield the entries in batches, oldest first, so that a log of any size fits in memory."""
    if format == "csv":
        # Excel needs the byte order mark to read the file as UTF-8.
        yield ("\ufeff" + _row(Record.model_fields)).encode()
    line = _csv_line if format == "csv" else _json_line
    cursor: str | None = "0"
    while cursor:
        page = await log.page(wanted, PageRequest(cursor, _BATCH_ENTRIES))
        yield await asyncio.to_thread(_encode, page.items, line)
        cursor = page.next


def _encode(records: list[Record], line: Callable[[Record], str]) -> bytes:
    return "".join(map(line, records)).encode()


def _json_line(record: Record) -> str:
    return json.dumps(record.model_dump(mode="json")) + "\n"


def _csv_line(record: Record) -> str:
    return _row(map(_cell, record.model_dump(mode="json").values()))


def _cell(value: object) -> str:
    if isinstance(value, dict):
        return _JSON_STRING.sub(_escape_formulas, json.dumps(value, ensure_ascii=False))
    return _FORMULA_IN_TEXT.sub("'", str(value or ""))


def _escape_formulas(string: re.Match[str]) -> str:
    """Write a formula's first character as a JSON escape, which leaves the value as it was."""
    return _FORMULA_IN_JSON.sub(lambda found: f"{found[1]}\\u{ord(found[2]):04x}", string[0])


def _row(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()

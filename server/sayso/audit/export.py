"""Formats the audit log as lines of JSON or of CSV."""

import csv
import io
import json
from collections.abc import Iterable

from sayso.audit.log import Record


def json_line(record: Record) -> str:
    return json.dumps(record.model_dump(mode="json")) + "\n"


def csv_heading() -> str:
    # Excel needs the byte order mark to read the file as UTF-8.
    return "\ufeff" + _row(Record.model_fields)


def csv_line(record: Record) -> str:
    return _row(map(_cell, record.model_dump(mode="json").values()))


def _cell(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value or "")
    # A spreadsheet would run such a cell as a formula, and a model chooses a tool's name.
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def _row(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()

"""The audit log as lines of JSON or of CSV."""

import csv
import io
import json
from collections.abc import Iterable

from sayso.audit.log import Record


def json_line(record: Record) -> str:
    return json.dumps(record.model_dump(mode="json")) + "\n"


def csv_heading() -> str:
    return "\ufeff" + _row(
        Record.model_fields
    )  # without the mark, Excel does not take it for UTF-8


def csv_line(record: Record) -> str:
    return _row(map(_cell, record.model_dump(mode="json").values()))


def _cell(value: object) -> str:
    text = json.dumps(value, ensure_ascii=False) if isinstance(value, dict) else str(value or "")
    # A spreadsheet would run such a cell as a formula, and a model chooses a tool's name.
    return (
        f"'{text}"
        if text.lstrip().startswith(("=", "+", "-", "@")) or text[:1] in ("\t", "\r")
        else text
    )


def _row(cells: Iterable[str]) -> str:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue()

"""Reads the docs, so that tests can run their examples."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]


def doc(name):
    return (ROOT / "docs" / name).read_text()


def code_blocks(text, language):
    return re.findall(rf"```{language}\n(.*?)```", text, re.S)

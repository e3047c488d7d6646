"""A program: prints the main content of the HTML file argv[1], fetched from argv[2], as Markdown.

A page can be made to keep a parser busy for minutes, and only a process can be ended for that.
"""

import contextlib
import sys
from pathlib import Path
from urllib.parse import urljoin

import trafilatura


def to_markdown(html: str, url: str) -> str:
    tree = trafilatura.load_html(html if "<html" in html.lower() else f"<html>{html}</html>")
    if tree is None:
        return ""
    title = " ".join((tree.findtext(".//title") or "").split())
    for link in tree.iterfind(".//a[@href]"):
        with contextlib.suppress(ValueError):
            link.set("href", urljoin(url, link.get("href")))

    text = trafilatura.extract(
        tree, output_format="markdown", include_links=True, favor_recall=True
    ) or trafilatura.html2txt(html)
    return f"Title: {title}\n\n{text}" if title and text else text


if __name__ == "__main__":
    markdown = to_markdown(Path(sys.argv[1]).read_text(encoding="utf-8"), sys.argv[2])
    sys.stdout.buffer.write(markdown.encode(errors="replace"))

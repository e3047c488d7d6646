"""The header that makes a browser save a response as a file."""

from urllib.parse import quote


def download_headers(name: str) -> dict[str, str]:
    return {"content-disposition": f"attachment; filename*=UTF-8''{quote(name, safe='')}"}

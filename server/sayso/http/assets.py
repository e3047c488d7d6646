"""Serves the static files: styles, scripts and the icon."""

import hashlib
from functools import cache

from litestar import Router
from litestar.datastructures import CacheControlHeader
from litestar.static_files import create_static_files_router

from sayso.config.environment import WEB_DIR

_FOLDER = WEB_DIR / "static"
_YEAR_SECONDS = 365 * 24 * 3600


@cache
def url_prefix() -> str:
    """Return a URL prefix that changes with any static file, so browsers can cache them all."""
    files = sorted(file for file in _FOLDER.rglob("*") if file.is_file())
    digest = hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
    return f"/static/{digest[:12]}"


def routers() -> list[Router]:
    lifetimes = {
        url_prefix(): CacheControlHeader(max_age=_YEAR_SECONDS, immutable=True),
        "/static": CacheControlHeader(no_cache=True),
    }
    return [
        create_static_files_router(path, [_FOLDER], name=path, cache_control=lifetime)
        for path, lifetime in lifetimes.items()
    ]

"""The page's styles, scripts and icon."""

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
    """It changes with any of the files, so a browser need not ask after each one on each page."""
    files = sorted(file for file in _FOLDER.rglob("*") if file.is_file())
    return f"/static/{hashlib.sha256(b''.join(f.read_bytes() for f in files)).hexdigest()[:12]}"


def routers() -> list[Router]:
    lifetimes = {
        url_prefix(): CacheControlHeader(max_age=_YEAR_SECONDS, immutable=True),
        "/static": CacheControlHeader(no_cache=True),
    }
    return [
        create_static_files_router(path, [_FOLDER], name=path, cache_control=lifetime)
        for path, lifetime in lifetimes.items()
    ]

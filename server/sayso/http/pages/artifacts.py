"""Routes that show an artifact in the side panel or on its own page, and download it."""

import asyncio
import re

from litestar import Response, Router, get
from litestar.params import FromPath
from pygments.lexers import find_lexer_class_by_name
from pygments.util import ClassNotFound

from sayso.http.api.outputs import Version
from sayso.http.downloads import download_headers
from sayso.http.pages.layout import page
from sayso.http.request import AppRequest
from sayso.store.tables import Artifact

_EXTENSIONS = {"markdown": "md", "html": "html", "svg": "svg"}

# A model's page is never served as a document of its own, because a top-level page may navigate
# anywhere, with data in the URL. It is the srcdoc of a frame that inherits this policy.
# `sandbox` gives it an origin with no cookies, and frame-src stops it from navigating.
# allow-forms lets a form fire its submit event, and form-action stops it from being sent.
_SANDBOX_HEADERS = {
    "content-security-policy": (
        "sandbox allow-scripts allow-forms; default-src 'none'; "
        "script-src 'unsafe-inline' 'unsafe-eval'; "
        "style-src 'unsafe-inline'; img-src data: blob:; media-src data: blob:; font-src data:; "
        "frame-src 'none'; form-action 'none'; base-uri 'none'; frame-ancestors 'self'"
    ),
    # The policy above covers neither WebRTC nor preconnects. This header does, where supported.
    "connection-allowlist": "()",
    "x-dns-prefetch-control": "off",
    "referrer-policy": "no-referrer",
}


@page("/{id:str}/panel")
async def show_panel(request: AppRequest, id: FromPath[str], version: Version = None) -> str:
    artifact = await request.runtime.outputs.artifact(id, version)
    latest = (await request.runtime.outputs.artifact(id)).version
    render = request.templates.render
    return await asyncio.to_thread(render, "artifact.html", artifact=artifact, latest=latest)


@page("/{id:str}")
async def show_artifact(request: AppRequest, id: FromPath[str], version: Version = None) -> str:
    artifact = await request.runtime.outputs.artifact(id, version)
    return await asyncio.to_thread(
        request.templates.render, "artifact_page.html", artifact=artifact
    )


@get("/sealed")
async def show_sandbox_frame(request: AppRequest) -> Response[str]:
    """Serve the empty frame that artifacts run in. It is public, because a frame sends no key."""
    html = request.templates.render("artifact_sandbox.html")
    return Response(html, media_type="text/html", headers=_SANDBOX_HEADERS)


@get("/{id:str}/download")
async def download(
    request: AppRequest, id: FromPath[str], version: Version = None
) -> Response[bytes]:
    artifact = await request.runtime.outputs.artifact(id, version)
    headers = download_headers(_file_name(artifact))
    return Response(
        artifact.content.encode(), media_type="application/octet-stream", headers=headers
    )


def _file_name(artifact: Artifact) -> str:
    extension = _EXTENSIONS.get(artifact.kind) or _extension_for(artifact.language or "")
    stem = re.sub(r"[^\w-]+", "-", artifact.title.removesuffix(f".{extension}")).strip("-")
    return f"{stem[:60] or 'artifact'}.{extension}"


def _extension_for(language: str) -> str:
    try:
        patterns = find_lexer_class_by_name(language).filenames
    except ClassNotFound:
        return "txt"
    return next((pattern[2:] for pattern in patterns if re.fullmatch(r"\*\.\w+", pattern)), "txt")


_by_id = Router("/artifacts", route_handlers=[show_panel, show_artifact, download])
router = Router("/", route_handlers=[_by_id, show_sandbox_frame])

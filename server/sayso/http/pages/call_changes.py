"""Lists what a call changed, with the diffs, for its line in the chat and for its review card.

A card has routes of its own, because an approver may see the card without seeing the call.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import PurePosixPath
from typing import Annotated
from urllib.parse import unquote

from litestar import Router
from litestar.params import FromPath, FromQuery, QueryParameter
from sqlmodel import Session

from sayso.domain.actors import Actor
from sayso.domain.changes import ChangeKind, PathKind
from sayso.domain.errors import Forbidden, NotFound, NoWorker
from sayso.domain.statuses import ApprovalKind
from sayso.http.forwarding import forward_for
from sayso.http.pages.layout import page
from sayso.http.request import AppRequest
from sayso.runs.authorization import check_may_overrule_reviews
from sayso.store.call_changes import ChangeView
from sayso.store.queries import require
from sayso.store.tables import Approval, Call
from sayso.store.undo_tables import Undo

_TEMPLATE = "call_changes.html"
_PAGE_SIZE = 100
# The first few short diffs come with the list. Any other is fetched when it is opened.
_MAX_OPEN_DIFFS = 8
_MAX_OPEN_LINES = 120

_Start = Annotated[int, QueryParameter(ge=0)]


@dataclass(frozen=True)
class ChangeListing:
    """One page of a call's changes."""

    address: str
    """The path of the call or the card, below which the other pages and the diffs are."""
    start: int
    changes: list[ChangeView]
    remaining: int
    diffs: dict[str, str]
    reasons: dict[str, str]
    """Why a review card asks about a path."""
    form: str | None
    """The id of the form that the checkboxes belong to. None if there is nothing to choose."""
    is_uncertain: bool


def ticked_paths(form: dict[str, str]) -> tuple[str, ...] | None:
    """Return the ticked paths, or None for all. They are quoted, since forms alter line breaks."""
    return tuple(unquote(form[name]) for name in form if name.startswith("path-")) or None


def _without_implied_folders(changes: list[ChangeView]) -> list[ChangeView]:
    """Leave out each folder that came or went with something in it."""
    parents = {
        (str(PurePosixPath(change.path).parent), change.change)
        for change in changes
        if change.change is not ChangeKind.MODIFIED
    }
    return [
        c for c in changes if c.kind is not PathKind.FOLDER or (c.path, c.change) not in parents
    ]


async def _short_diffs(
    request: AppRequest, call_id: str, changes: list[ChangeView]
) -> dict[str, str]:
    diffs = {}
    for change in changes[:_MAX_OPEN_DIFFS]:
        lines = (change.lines_added or 0) + (change.lines_removed or 0)
        if 0 < lines <= _MAX_OPEN_LINES:
            with suppress(NotFound, NoWorker):  # Opening the file then shows the error.
                diffs[change.path] = await request.runtime.changes.diff(call_id, change.path)
    return diffs


async def _listing(
    request: AppRequest,
    call_id: str,
    changes: list[ChangeView],
    start: int,
    card: Approval | None = None,
) -> ChangeListing:
    harmed = (card.review or {}).get("harmed", []) if card else []
    reasons = {each["path"]: each["reason"] for each in harmed}
    listed = await asyncio.to_thread(_without_implied_folders, changes)
    listed.sort(key=lambda change: (change.path not in reasons, change.kind.is_git))
    shown = listed[start : start + _PAGE_SIZE]

    owner_id = card.id if card else call_id
    has_choice = sum(not change.reverted_by for change in listed) > 1
    return ChangeListing(
        address=f"/approvals/{card.id}" if card else f"/calls/{call_id}",
        start=start,
        changes=shown,
        remaining=max(len(listed) - start - _PAGE_SIZE, 0),
        diffs={} if start else await _short_diffs(request, call_id, shown),
        reasons=reasons,
        form=f"undo-{owner_id}" if has_choice else None,
        is_uncertain=any(change.is_uncertain for change in listed),
    )


def _load_undos(ids: list[str], who: Actor, session: Session) -> list[tuple[Undo, str | None]]:
    """Load undos, each with the reason why the user may not redo it, if there is one."""
    undos: list[tuple[Undo, str | None]] = []
    for undo in (require(session, Undo, id) for id in ids):
        try:
            check_may_overrule_reviews(session, undo, who)
            undos.append((undo, None))
        except Forbidden as refusal:
            undos.append((undo, refusal.problem))
    return undos


async def _render(request: AppRequest, macro: str, *arguments: object) -> str:
    return await asyncio.to_thread(request.templates.macro, macro, *arguments, file=_TEMPLATE)


async def _render_diff(request: AppRequest, call_id: str, path: str) -> str:
    diff = await request.runtime.changes.diff(call_id, path) if path else ""
    return await _render(request, "file_diff", diff)


@page("/calls/{id:str}/changes")
async def changes_of_call(request: AppRequest, id: FromPath[str], start: _Start = 0) -> str:
    await forward_for(request, Call, id, or_run_here=True)
    changes = await request.runtime.changes.all(id)
    listing = await _listing(request, id, changes, start)
    if start:
        return await _render(request, "files", listing)

    undo_ids = sorted({each.undo_id for each in changes if each.undo_id and each.reverted_by})
    undos = await request.runtime.database.read(partial(_load_undos, undo_ids, request.user))
    can_undo = any(not change.reverted_by for change in changes)
    return await _render(request, "with_undo", id, listing, undos, can_undo, request.user.user_name)


@page("/calls/{id:str}/diff")
async def diff_of_call(request: AppRequest, id: FromPath[str], path: FromQuery[str] = "") -> str:
    await forward_for(request, Call, id, or_run_here=True)
    return await _render_diff(request, id, path)


async def _review_card(request: AppRequest, id: str) -> Approval | None:
    """Return the card if it is a review. Any other gives an approver no view of the changes."""
    await forward_for(request, Approval, id, or_run_here=True)
    card = await request.runtime.approvals.get(id)
    return card if card.kind is ApprovalKind.REVIEW else None


@page("/approvals/{id:str}/changes")
async def changes_of_card(request: AppRequest, id: FromPath[str], start: _Start = 0) -> str:
    if not (card := await _review_card(request, id)):
        return ""
    changes = await request.runtime.changes.all(card.call_id)
    listing = await _listing(request, card.call_id, changes, start, card)
    return await _render(request, "files" if start else "file_list", listing)


@page("/approvals/{id:str}/diff")
async def diff_of_card(request: AppRequest, id: FromPath[str], path: FromQuery[str] = "") -> str:
    card = await _review_card(request, id)
    return await _render_diff(request, card.call_id, path) if card else ""


router = Router("/", route_handlers=[changes_of_call, diff_of_call, changes_of_card, diff_of_card])

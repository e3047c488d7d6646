"""API routes that list and answer approval cards."""

from litestar import Router, get, post
from litestar.params import FromPath, JSONBody

from sayso.domain.statuses import ApprovalKind, ApprovalStatus
from sayso.http.access import APPROVE
from sayso.http.api.paging import Filter, Paging, parse_filter
from sayso.http.api.requests import Answer
from sayso.http.api.responses import Approval, Change, Listing, listing
from sayso.http.request import AppRequest


@get(summary="List cards, oldest first")
async def list_approvals(
    request: AppRequest, paging: Paging, status: Filter = None, conversation_id: Filter = None
) -> Listing[Approval]:
    wanted = parse_filter(ApprovalStatus, status)
    page = await request.runtime.approvals.page(paging, wanted, conversation_id, request.user)
    return listing(Approval, page)


@get("/{id:str}", summary="Get a card")
async def get_approval(request: AppRequest, id: FromPath[str]) -> Approval:
    return Approval.model_validate(await request.runtime.approvals.get(id))


@get("/{id:str}/changes", summary="List the changes that a review card asks about")
async def list_reviewed_changes(
    request: AppRequest, id: FromPath[str], paging: Paging
) -> Listing[Change]:
    card = await request.runtime.approvals.get(id)
    if card.kind is not ApprovalKind.REVIEW:  # An approver sees only what they are asked about.
        return Listing(items=[], next=None)
    return listing(Change, await request.runtime.changes.page(card.call_id, paging))


@post("/{id:str}", status_code=200, summary="Allow or decline a card", needs=APPROVE)
async def answer_approval(
    request: AppRequest, id: FromPath[str], data: JSONBody[Answer]
) -> Approval:
    approval = await request.runtime.approvals.answer(id, data.to_answer(), request.user)
    return Approval.model_validate(approval)


router = Router(
    "/approvals",
    route_handlers=[list_approvals, get_approval, list_reviewed_changes, answer_approval],
    tags=["Approvals"],
)

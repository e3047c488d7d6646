"""Lists cards and takes answers to them."""

from sayso.domain.errors import Conflict
from sayso.domain.statuses import ApprovalStatus, CallStatus, Decision, RunStatus
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Change, Ledger
from sayso.store.queries import Page, Window, cards_page, require
from sayso.store.tables import Approval, Call, Run


class Approvals:
    def __init__(self, ledger: Ledger, dispatcher: Dispatcher) -> None:
        self._ledger = ledger
        self._database = ledger.database
        self._dispatcher = dispatcher

    async def get(self, id: str) -> Approval:
        return await self._database.read(lambda session: require(session, Approval, id))

    async def page(
        self, window: Window, status: ApprovalStatus | None, conversation_id: str | None
    ) -> Page[Approval]:
        return await self._database.read(
            lambda session: cards_page(session, Approval, window, status, conversation_id)
        )

    async def answer(self, id: str, approved: bool, note: str | None, actor: str) -> Approval:
        """Of several answers the first wins. An allowed call goes back through the gate to run."""

        def settle(change: Change) -> Approval:
            approval = require(change.session, Approval, id)
            if approval.status is not ApprovalStatus.PENDING:
                raise Conflict(f"This card is already {approval.status}.", code="already_settled")
            call = require(change.session, Call, approval.call_id)
            approval.note = (note or "").strip() or None
            said = f" Their note: {approval.note}" if approval.note else ""

            if approved:
                change.set_approval(approval, ApprovalStatus.ALLOWED, actor)
                change.audit(call, Decision.ALLOWED, f"The user allowed it.{said}", actor=actor)
            else:
                result = f"The user declined this call, so it did not run.{said}"
                change.set_approval(approval, ApprovalStatus.DECLINED, actor)
                change.audit(call, Decision.DECLINED, result, actor=actor)
                change.end_call(call, CallStatus.DECLINED, result)

            change.set_run(require(change.session, Run, approval.run_id), RunStatus.RUNNING)
            self._dispatcher.advance(change.session, approval.conversation_id)
            return approval

        return await self._ledger.change((await self.get(id)).conversation_id, settle)

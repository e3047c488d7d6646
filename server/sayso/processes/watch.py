"""Records what a conversation's background processes change.

The processes share one checkpoint, since a scan cannot tell which of them wrote a file. Each
comparison stores what no call or undo accounts for as a call of its own, so that the changes are
listed, undone and reviewed like a command's. The checkpoint then moves up to the compared state.

The user may have made any of these changes in an editor, so all are stored as uncertain.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from functools import partial

from sqlmodel import Session, col, select

from sayso.changes.notes import as_note
from sayso.changes.recorder import Findings, Record, Recorder
from sayso.changes.undo.targets import is_git
from sayso.checkpoints.checkpoint import Checkpoint
from sayso.domain.changes import Change
from sayso.domain.errors import NotFound, SaysoError, StorageFailed
from sayso.domain.paths import is_under
from sayso.domain.statuses import CallStatus, ConversationStatus, EventType
from sayso.domain.values import new_id, now, storable
from sayso.permissions.context import PermissionContext
from sayso.permissions.loader import PermissionLoader
from sayso.processes import attribution, records
from sayso.processes.supervisor import Supervisor
from sayso.runs.dispatch import Dispatcher
from sayso.runs.ledger import Ledger, Transaction
from sayso.store.process_tables import DURING_RUN, PROCESS_CHANGES, Process, without_logs
from sayso.store.queries import require
from sayso.store.tables import Call, Conversation, Run
from sayso.tools.masking.mask import Secrets

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5
_HEADING = "While background processes ran, files changed. The user may have changed them."


@dataclass
class Watch:
    """The checkpoint of one conversation's processes, until all their changes are on record."""

    ledger: Ledger
    loader: PermissionLoader
    dispatcher: Dispatcher | None
    """It wakes an idle conversation for a review. There is none during a shutdown."""
    conversation_id: str
    permissions: PermissionContext
    checkpoint: Checkpoint
    compared_at: datetime
    compared_event: int = 0
    """The conversation's last event at `compared_at`."""
    supervisors: list[Supervisor] = field(default_factory=list)
    can_write_git: bool = False
    """In the user's checkout, the sandbox keeps the git folder read-only to a process."""
    merged_paths: set[str] = field(default_factory=set)
    """The paths that a merge has written since `compared_at`. It has a record of its own."""
    is_closed: bool = False
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    """It is held during a comparison, and while a process joins."""

    async def compare(self) -> bool:
        """Record the changes since the last comparison. Return False if that has to wait.

        Once no process runs any more, this also closes the watch.
        """
        async with self.lock:
            if self.is_closed:
                return True
            ended = [each for each in self.supervisors if each.has_ended.is_set()]
            try:
                if not await self._record():
                    return False
                self.supervisors = [each for each in self.supervisors if each not in ended]
                if not self.supervisors:
                    await self._close()
            except StorageFailed:
                return False
            except NotFound:  # The conversation has been deleted.
                await self._close()
            except Exception as error:
                log.exception("The changes of %s could not be recorded.", self.conversation_id)
                await self._give_up(error.problem if isinstance(error, SaysoError) else "")
            return True

    async def compare_when_possible(self) -> None:
        """Wait out a command or an undo. During a shutdown, that is left to the next start."""
        while not await self.compare() and self.dispatcher:
            await asyncio.sleep(_RETRY_SECONDS)

    @asynccontextmanager
    async def leaving_out(self, paths: Iterable[str]) -> AsyncIterator[None]:
        """Keep what the block does to these paths, and to git, off the processes' record."""
        await self.compare()
        async with self.lock:
            self.merged_paths.update(paths)
            yield
        await self.compare()

    async def _find(self, recorder: Recorder) -> Findings | None:
        findings = await recorder.find(partial(attribution.changes_on_record, self.compared_at))
        if not (findings and self.merged_paths):
            return findings
        rest = [c for c in findings.changes if not (c.path in self.merged_paths or is_git(c))]
        return replace(findings, changes=rest)

    async def _record(self) -> bool:
        read = self.ledger.database.read
        is_being_changed = partial(attribution.is_being_changed, self.checkpoint.root)
        if await read(is_being_changed):
            return False
        conversation, processes = await read(self._load)
        if not processes:  # The first one could not start.
            return True
        started_at, call = now(), self._new_call(processes)

        recorder = self._recorder(call)
        findings = await self._find(recorder)
        if await read(is_being_changed):
            return False
        if findings and not all(map(self._is_out_of_reach, findings.changes)):
            await self._reload_permissions()
            recorder.permissions = self.permissions
            await self._store(recorder, findings, any(each.is_reviewed for each in processes))
        if findings:
            self.checkpoint = await self.checkpoint.advance(started_at.timestamp())
            await self.ledger.commit(self.conversation_id, partial(self._mark, started_at))
        self.compared_at, self.compared_event = started_at, conversation.last_event
        self.merged_paths.clear()
        return True

    async def _store(self, recorder: Recorder, findings: Findings, is_reviewed: bool) -> None:
        commit = partial(self.ledger.commit, self.conversation_id)
        is_user_at_work = any(map(self._is_out_of_reach, findings.changes))
        await commit(partial(self._add_call, recorder.call, is_user_at_work))
        store = partial(recorder.store, doubts=[], is_reviewed=is_reviewed)
        record = await store(findings)
        if record.harm and self.supervisors:
            await self._stop_all(records.DID_HARM)
            # They may have done more before they stopped.
            if (more := await self._find(recorder)) and more.changes:
                record = await store(more)
        await commit(partial(self._publish, recorder.call.id, record))

    def _is_out_of_reach(self, change: Change) -> bool:
        """Whether no process can have made this change, which shows that the user is at work."""
        is_in_git = is_under(change.path, f"{self.checkpoint.root}/.git")
        return is_in_git and not self.can_write_git

    async def _reload_permissions(self) -> None:
        """Take up new rules. If the owner has lost the folder, the earlier ones still serve."""
        with suppress(SaysoError):
            latest = await self.loader.for_conversation(self.conversation_id)
            if latest.folder:
                self.permissions = latest

    def _recorder(self, call: Call) -> Recorder:
        secrets = Secrets()
        for supervisor in self.supervisors:
            secrets |= supervisor.secrets
        return Recorder(
            self.ledger.database,
            self.permissions,
            call,
            self.checkpoint,
            self.compared_at,
            secrets,
            is_uncertain=True,
        )

    def _new_call(self, processes: list[Process]) -> Call:
        """Make the call for the changes. It is stored, in a run, only if there are any."""
        id = new_id("call")
        ids = {each.row.id for each in self.supervisors}
        suspects = [each for each in processes if each.id in ids] or processes
        arguments = {
            "command": "\n".join(each.command for each in suspects),
            "process_ids": [each.id for each in suspects],
        }
        return Call(
            id=id,
            conversation_id=self.conversation_id,
            position=0,
            tool_use_id=id,
            tool=PROCESS_CHANGES,
            arguments=arguments,
            status=CallStatus.SUCCEEDED,
            result="",
        )

    def _processes(self, session: Session) -> list[Process]:
        watched = Process.checkpoint_key == self.checkpoint.key
        return list(session.exec(without_logs().where(watched)))

    def _load(self, session: Session) -> tuple[Conversation, list[Process]]:
        return require(session, Conversation, self.conversation_id), self._processes(session)

    def _add_call(self, call: Call, is_user_at_work: bool, tx: Transaction) -> None:
        """Store the call, which pages do not show yet."""
        call.arguments[DURING_RUN] = (
            bool(self.supervisors)
            and not is_user_at_work
            and attribution.has_worked_alone(
                tx.session, tx.conversation, self.checkpoint.root, self.compared_event
            )
        )
        process_id = call.arguments["process_ids"][0]
        place = {
            "run_id": latest_started_run(tx).id,
            "position": tx.emit(EventType.PROCESS, process_id),
        }
        tx.session.add(Call.model_validate(call.model_dump() | place))

    def _publish(self, call_id: str, record: Record, tx: Transaction) -> None:
        """Finish the call, and leave the model a note on it, or the loop a review."""
        call = tx.call(call_id)
        call.result, call.change_notes = storable(record.note), [*map(storable, record.warnings)]
        processes = self._processes(tx.session)
        process, conversation = processes[-1], tx.conversation
        is_idle = conversation.status is ConversationStatus.IDLE
        may_redact = any(hook.may_redact for hook in self.permissions.hooks)
        note = record.note_without_names if may_redact else record.note
        note = storable(f"{as_note([_HEADING])}\n{note}")

        if record.harm is None or (is_idle and conversation.parent_id) or process.pending_review:
            process.untold_changes = "\n".join(filter(None, (process.untold_changes, note)))
            tx.emit(EventType.CALL, call.id, call.status)
            if record.harm:  # A job has ended, or an earlier review already halts the run.
                tx.notify(latest_started_run(tx), f"{record.harm.summary} You can undo the call.")
            return

        process.pending_review = {"call_id": call.id, "harm": asdict(record.harm), "note": note}
        is_being_deleted = any(p.stop_reason == records.CONVERSATION_DELETED for p in processes)
        if is_idle and self.dispatcher and not is_being_deleted:
            tx.queue(is_ending=True)  # This run holds the card, and does not ask the model.
            self.dispatcher.wake(tx.session, conversation.id)

    def _mark(self, compared_at: datetime, tx: Transaction) -> None:
        for process in self._processes(tx.session):
            process.compared_at = compared_at

    async def _stop_all(self, reason: str) -> None:
        await asyncio.gather(*(each.stop(reason) for each in self.supervisors))
        for supervisor in self.supervisors:
            await supervisor.has_ended.wait()

    async def _give_up(self, why: str) -> None:
        """Close a watch that has failed. A process that relies on a review cannot go on."""
        problem = f"Sayso can no longer record what background processes change. {why}".strip()
        if any(each.row.is_reviewed for each in self.supervisors):
            await self._stop_all(problem)
        with suppress(SaysoError):
            await self.ledger.commit(
                self.conversation_id, lambda tx: tx.notify(latest_started_run(tx), problem)
            )
        await self._close()

    async def _close(self) -> None:
        def forget(tx: Transaction) -> None:
            for process in self._processes(tx.session):
                process.checkpoint_key = None

        self.is_closed = True
        with suppress(NotFound, StorageFailed):
            await self.ledger.commit(self.conversation_id, forget)
        await self.checkpoint.release()


def latest_started_run(tx: Transaction) -> Run:
    started = select(Run).where(
        Run.conversation_id == tx.conversation.id, col(Run.prompt_id).is_not(None)
    )
    return tx.session.exec(started.order_by(col(Run.position).desc()).limit(1)).one()

"""Creates, changes, lists and deletes conversations."""

import asyncio
from collections.abc import AsyncIterator, Collection, Sequence
from contextlib import asynccontextmanager
from typing import TypedDict

from sqlmodel import Session, col, func, select

from sayso.accounts.access import require_visible
from sayso.agent.hook_runner import HookRunner
from sayso.changes.merge.records import requests_for
from sayso.conversations.branches import branch
from sayso.conversations.budgets import Budgets
from sayso.conversations.denied_cards import close_denied_cards
from sayso.domain.actors import Actor
from sayso.domain.errors import Conflict, Outdated
from sayso.domain.paths import is_under
from sayso.domain.settings import Settings
from sayso.domain.statuses import ApprovalStatus, ConversationStatus
from sayso.domain.values import JsonObject, new_id
from sayso.permissions.loader import PermissionLoader
from sayso.processes.records import CONVERSATION_DELETED
from sayso.processes.service import Processes
from sayso.runs.authorization import project_of
from sayso.runs.conversation_updates import audit_settings, update_conversation
from sayso.runs.ledger import Ledger, Transaction
from sayso.runs.service import Runs, find_conversation_by_key
from sayso.runs.spending import pass_to_parent
from sayso.runs.views import Transcript, TranscriptPage, view_transcript
from sayso.sandbox.command_folder import force_remove_tree
from sayso.sandbox.profile import scratch_dir
from sayso.store.checkouts import ITS_WORKTREE, WORKING_FOLDER, Checkout, checkouts_of
from sayso.store.queries import (
    Page,
    PageRequest,
    last_run,
    open_runs,
    read_page,
    require,
    root_and_job_ids,
)
from sayso.store.tables import IS_EXTERNAL, Approval, Blob, Conversation, Message, Project
from sayso.store.visibility import approver_project_ids, of_members_in, owned_by
from sayso.store.worktree_tables import Worktree
from sayso.worktrees.creation import WorktreeRequest
from sayso.worktrees.service import Worktrees, require_project

_IS_BUSY = col(Conversation.status).in_((ConversationStatus.RUNNING, ConversationStatus.WAITING))


class ConversationPatch(TypedDict, total=False):
    """The fields of a conversation to change. A key that is absent is left alone."""

    title: str | None
    model: str | None
    settings: Settings


class Conversations:
    """The operations on conversations that the API, the pages and the command line share."""

    def __init__(
        self,
        ledger: Ledger,
        runs: Runs,
        permission_loader: PermissionLoader,
        hook_runner: HookRunner,
        worktrees: Worktrees,
        processes: Processes,
        budgets: Budgets,
    ) -> None:
        self._budgets = budgets
        self._processes = processes
        self._worktrees = worktrees
        self._hook_runner = hook_runner
        self._ledger = ledger
        self._database = ledger.database
        self._runs = runs
        self._permission_loader = permission_loader

    async def create(
        self,
        project_id: str | None,
        patch: ConversationPatch,
        who: Actor,
        *,
        worktree: WorktreeRequest | None = None,
    ) -> Conversation:
        values = self._validate(patch)
        async with self._new_worktree(project_id, worktree, who, patch.get("title") or "") as id:
            values["worktree_id"] = id
            return await self._database.write(lambda s: self._add(s, project_id, values, who))

    @asynccontextmanager
    async def _new_worktree(
        self, project_id: str | None, request: WorktreeRequest | None, who: Actor, topic: str
    ) -> AsyncIterator[str | None]:
        """Yield a new worktree's id, if one is wanted. It goes if no conversation takes it."""
        if request is None:
            yield None
            return
        worktree = await self._worktrees.create(require_project(project_id), request, who, topic)
        try:
            yield worktree.id
        finally:
            await self._worktrees.release(worktree.id)

    async def start(
        self,
        project_id: str | None,
        patch: ConversationPatch,
        who: Actor,
        text: str,
        key: str | None = None,
        attachments: Sequence[Blob] = (),
        *,
        worktree: WorktreeRequest | None = None,
    ) -> tuple[str, bool]:
        """Save a conversation and its first message, or neither.

        Return its id, and whether it is new. A repeated idempotency `key` finds the earlier one.
        """
        values = self._validate(patch)

        def add(session: Session) -> tuple[str, bool]:
            if key and (earlier := find_conversation_by_key(session, key, who)):
                return earlier, False
            conversation = self._add(session, project_id, values, who)
            session.flush()
            self._ledger.within(
                session, conversation, lambda tx: self._runs.send_within(tx, text, key, attachments)
            )
            return conversation.id, True

        if worktree and key:
            earlier = await self._database.read(lambda s: find_conversation_by_key(s, key, who))
            if earlier:
                return earlier, False
        async with self._new_worktree(project_id, worktree, who, text) as worktree_id:
            values["worktree_id"] = worktree_id
            return await self._database.write(add)

    async def patch(
        self, id: str, patch: ConversationPatch, who: Actor, versions: Collection[str] | None = None
    ) -> Conversation:
        """Apply the patch, provided that the conversation is at one of `versions`."""
        values = self._validate(patch)

        def apply(tx: Transaction) -> Conversation:
            conversation = tx.conversation
            if versions is not None and str(conversation.version) not in versions:
                problem = "The conversation has changed since it was read."
                raise Outdated(problem, "get it again, and send its new ETag in If-Match")
            if conversation.parent_id and "settings" in values:
                problem = "A job has the settings of the run that started it."
                raise Conflict(problem, "change those of that conversation", code="is_a_job")
            if "settings" in patch:
                project = project_of(tx.session, conversation)
                before = Settings.model_validate(conversation.settings)
                self._permission_loader.check_settings_change(
                    tx.session, project, before, patch["settings"], who
                )
                self._budgets.check_change(before, patch["settings"], who)
            update_conversation(tx, values, who.name)
            return conversation

        conversation = await self._ledger.commit(id, apply)
        # An external agent's call is decided again when the agent fetches the answer.
        if "settings" in patch and not conversation.agent:
            await close_denied_cards(
                id, who.name, self._ledger, self._permission_loader, self._runs
            )
            await self._budgets.resume_runs(id, who.name)
        return conversation

    async def delete(self, id: str, actor: str) -> None:
        """Stop its runs, then delete all of it but its audit entries and a worktree with work."""
        for run in reversed(await self._database.read(lambda session: open_runs(session, id))):
            await self._runs.cancel(run.id, actor)
        await self._processes.stop_all(id, CONVERSATION_DELETED, actor)
        last = await self._database.read(lambda session: last_run(session, id))
        if last and last.headless is None:
            await self._hook_runner.end_session(last, "clear")
        jobs = select(Conversation.id).where(Conversation.parent_id == id)
        for job in await self._database.read(lambda session: session.exec(jobs).all()):
            await self.delete(job, actor)

        def remove(tx: Transaction) -> str | None:
            if tx.conversation.status is not ConversationStatus.IDLE:
                raise Conflict("The conversation is still running.", "try again", code="busy")
            if parent := tx.conversation.parent_id:
                pass_to_parent(tx.session, tx.conversation)
                self._runs.wake(tx.session, parent)
            tx.session.delete(tx.conversation)
            return tx.conversation.worktree_id

        async with self._hook_runner.around_deletion(last):
            worktree_id = await self._ledger.commit(id, remove)
        self._hook_runner.transcripts.path(id).unlink(missing_ok=True)
        scratch = scratch_dir(self._permission_loader.scopes.environment, id)
        await asyncio.to_thread(force_remove_tree, scratch)
        if worktree_id:
            await self._worktrees.release(worktree_id)

    async def get(self, id: str) -> Conversation:
        return await self._database.read(lambda session: require(session, Conversation, id))

    async def branch(
        self, id: str, before: str | None, actor: str, *, in_new_worktree: bool = False
    ) -> Conversation:
        if not in_new_worktree:
            return await self._database.write(lambda session: branch(session, id, before, actor))
        worktree = await self._worktrees.create_from(id, (await self.get(id)).title or "")
        try:
            return await self._database.write(lambda s: branch(s, id, before, actor, worktree.id))
        finally:
            await self._worktrees.release(worktree.id)

    async def checkouts(self, ids: Collection[str]) -> dict[str, Checkout]:
        """Find where these conversations work. One without a project is absent."""
        return await self._database.read(lambda session: checkouts_of(session, ids))

    async def transcript(self, id: str, page: TranscriptPage | None = None) -> Transcript:
        return await self._database.read(lambda session: view_transcript(session, id, page))

    async def waiting(self, who: Actor) -> int:
        """Count the cards and the requests to merge in this user's inbox."""

        def count(session: Session) -> int:
            waits = Conversation.status == ConversationStatus.WAITING
            own = select(func.count()).where(owned_by(who), waits)
            found = session.exec(own.where(col(Conversation.agent).is_(None))).one()
            # An external agent's session can have several cards open at once.
            external = own.select_from(Conversation).join(Approval).where(IS_EXTERNAL)
            found += session.exec(external.where(Approval.status == ApprovalStatus.PENDING)).one()
            if projects := approver_project_ids(session, who):
                cards = select(func.count()).select_from(Approval).join(Conversation)
                cards = cards.where(~owned_by(who), of_members_in(projects))
                found += session.exec(cards.where(Approval.status == ApprovalStatus.PENDING)).one()
            return found + len(requests_for(session, who))

        return await self._database.read(count)

    async def any_active_in(self, project_id: str) -> bool:
        """Whether anyone has an open run in the project, or in one of its worktrees."""
        query = select(Conversation.id).where(Conversation.project_id == project_id, _IS_BUSY)
        return bool(await self._database.read(lambda session: session.exec(query.limit(1)).first()))

    async def own_active_in(self, project_ids: Collection[str], who: Actor) -> str | None:
        """Return the id of one of the user's conversations with an open run in these projects."""
        in_them = col(Conversation.project_id).in_(project_ids)
        query = select(Conversation.id).where(in_them, owned_by(who), _IS_BUSY).limit(1)
        return await self._database.read(lambda session: session.exec(query).first())

    async def titles_by_worktree(self, who: Actor) -> dict[str | None, str | None]:
        """Return the title of the first conversation in each of the user's worktrees."""
        query = select(Conversation.worktree_id, Conversation.title).join(Worktree, ITS_WORKTREE)
        query = query.where(owned_by(who), col(Worktree.removed_at).is_(None))
        newest_first = query.order_by(col(Conversation.id).desc())
        return await self._database.read(lambda session: dict(session.exec(newest_first).all()))

    async def others_active_in(self, id: str, folder: str) -> list[Conversation]:
        """List up to three other conversations with an open run in an overlapping folder."""

        def read(session: Session) -> list[Conversation]:
            others = col(Conversation.id).not_in(root_and_job_ids(session, id))
            query = select(Conversation, WORKING_FOLDER).select_from(Conversation).join(Project)
            rows = session.exec(query.outerjoin(Worktree, ITS_WORKTREE).where(_IS_BUSY, others))
            near = (row for row, path in rows if is_under(path, folder) or is_under(folder, path))
            return list(near)[:3]

        return await self._database.read(read)

    async def page(self, paging: PageRequest, who: Actor) -> Page[Conversation]:
        """List the user's conversations, the newest first."""
        query = select(Conversation).where(owned_by(who)).order_by(col(Conversation.id).desc())
        if paging.cursor:
            query = query.where(col(Conversation.id) < paging.cursor)
        return await self._database.read(lambda s: read_page(s, query, paging, lambda row: row.id))

    async def messages(self, id: str, paging: PageRequest) -> Page[Message]:
        def read(session: Session) -> Page[Message]:
            require(session, Conversation, id)
            query = select(Message).where(Message.conversation_id == id)
            query = query.where(Message.position > paging.number).order_by(col(Message.position))
            return read_page(session, query, paging, lambda message: message.position)

        return await self._database.read(read)

    def _add(
        self, session: Session, project_id: str | None, values: JsonObject, who: Actor
    ) -> Conversation:
        if project_id is not None:
            require_visible(session, Project, project_id, who)
        conversation = Conversation(
            id=new_id("conv"), owner_id=who.user_id, project_id=project_id, **values
        )
        project = project_of(session, conversation)
        settings = Settings.model_validate(conversation.settings)
        self._permission_loader.check_settings_change(session, project, Settings(), settings, who)
        self._budgets.check_change(Settings(), settings, who)
        session.add(conversation)
        if conversation.settings:
            audit_settings(session, conversation, {"settings": {}}, who.name)
        return conversation

    def _validate(self, patch: ConversationPatch) -> JsonObject:
        if "settings" not in patch:
            return dict(patch)
        self._permission_loader.check(patch["settings"])
        return {**patch, "settings": patch["settings"].model_dump(mode="json", exclude_unset=True)}

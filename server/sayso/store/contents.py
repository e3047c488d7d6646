"""Stores whole file contents by their digest, so that a change to a file can be undone.

A content is stored once, compressed. It is deleted with the last conversation that uses it, or
when the store is over its size limit and it is the oldest.
"""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass

from sqlalchemy import CompoundSelect, DateTime, LargeBinary, bindparam, text, union
from sqlmodel import Session, col, delete, func, select

from sayso.domain.errors import TooLarge
from sayso.domain.values import fingerprint, now
from sayso.store.tables import ContentUse, Edit, SavedContent

_MEGABYTE = 1024 * 1024
_DROP_BATCH = 500

# SQLite and PostgreSQL share this syntax. The update also locks the row, so that another
# transaction cannot delete it before its use is committed.
_SAVE = text(
    "INSERT INTO saved_content (digest, size, saved_at, data) VALUES (:digest, :size, :now, :data) "
    "ON CONFLICT (digest) DO UPDATE SET saved_at = excluded.saved_at"
).bindparams(bindparam("now", type_=DateTime(timezone=True)), bindparam("data", type_=LargeBinary))
_USE = text(
    "INSERT INTO content_use (conversation_id, digest) VALUES (:conversation, :digest) "
    "ON CONFLICT DO NOTHING"
)


@dataclass(frozen=True)
class Content:
    """A file's content in its stored form. Pack and unpack it outside a transaction."""

    digest: str
    compressed: bytes

    @classmethod
    def pack(cls, data: bytes) -> "Content":
        return cls(fingerprint(data), zlib.compress(data, level=1))

    def unpack(self) -> bytes:
        return zlib.decompress(self.compressed)


def digest_of(data: bytes | None) -> str | None:
    """Return the digest of a file's content. None stands for a file that does not exist."""
    return None if data is None else fingerprint(data)


def save_contents(
    session: Session, conversation_id: str, contents: Iterable[Content], max_megabytes: int
) -> None:
    """Save contents for a conversation, and drop the oldest others to stay within the limit."""
    saved = {content.digest: content.compressed for content in contents}
    if sum(map(len, saved.values())) > max_megabytes * _MEGABYTE:
        raise TooLarge(
            f"Nothing was changed, because a copy for undoing it needs over {max_megabytes:,} MB.",
            "the operator can raise `limits.undo_megabytes`",
        )

    connection = session.connection()
    for digest, data in sorted(saved.items()):  # A fixed order of locks avoids deadlocks.
        connection.execute(_SAVE, {"digest": digest, "size": len(data), "now": now(), "data": data})
        connection.execute(_USE, {"conversation": conversation_id, "digest": digest})
    _drop_oldest(session, max_megabytes * _MEGABYTE, keep=set(saved))


def _drop_oldest(session: Session, max_bytes: int, keep: set[str]) -> None:
    excess = (session.exec(select(func.sum(SavedContent.size))).one() or 0) - max_bytes
    oldest = (
        select(SavedContent.digest, SavedContent.size)
        .where(col(SavedContent.digest).not_in(keep))
        .order_by(col(SavedContent.saved_at))
        .limit(_DROP_BATCH)
    )
    while excess > 0 and (candidates := session.exec(oldest).all()):
        dropped = []
        for digest, size in candidates:
            if excess > 0:
                dropped.append(digest)
                excess -= size
        session.exec(delete(SavedContent).where(col(SavedContent.digest).in_(dropped)))


def load_content(session: Session, digest: str) -> Content | None:
    """Return the content with this digest, or None if it has been dropped."""
    data = session.exec(select(SavedContent.data).where(SavedContent.digest == digest)).first()
    return None if data is None else Content(digest, data)


def share_contents(session: Session, conversation_id: str) -> None:
    """Keep the contents that a new branch's edits refer to for as long as the branch exists."""
    is_own = Edit.conversation_id == conversation_id
    columns = (Edit.before, Edit.after, Edit.reverted_from)
    wanted: CompoundSelect[str | None] = union(
        *(select(column).where(is_own) for column in columns)
    )
    stored = select(SavedContent.digest).where(col(SavedContent.digest).in_(wanted))
    locked = stored.order_by(SavedContent.digest).with_for_update(read=True, key_share=True)
    digests = session.exec(locked).all()
    session.add_all(ContentUse(conversation_id=conversation_id, digest=each) for each in digests)

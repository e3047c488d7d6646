"""The states of conversations, runs, calls and approvals."""

from enum import StrEnum


class ConversationStatus(StrEnum):
    IDLE = "idle"
    RUNNING = "running"
    WAITING = "waiting"


class RunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"

    @property
    def ended(self) -> bool:
        return self not in OPEN_RUN_STATUSES


class CallStatus(StrEnum):
    PENDING = "pending"
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    DENIED = "denied"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"

    @property
    def ended(self) -> bool:
        return self not in OPEN_CALL_STATUSES


class ApprovalStatus(StrEnum):
    PENDING = "pending"
    ALLOWED = "allowed"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    STALE = "stale"


class QuestionStatus(StrEnum):
    PENDING = "pending"
    ANSWERED = "answered"
    DECLINED = "declined"
    CANCELLED = "cancelled"
    EXPIRED = "expired"
    INTERRUPTED = "interrupted"


class Role(StrEnum):
    USER = "user"
    ASSISTANT = "assistant"


class Ending(StrEnum):
    """How a message came to its end."""

    WHOLE = "whole"
    CUT_OFF = "cut_off"
    STOPPED = "stopped"
    REFUSED = "refused"


class Decision(StrEnum):
    """What a line of the audit log records."""

    AUTO = "auto"
    ASK = "ask"
    DENY = "deny"
    INVALID = "invalid"
    ALLOWED = "allowed"
    DECLINED = "declined"
    STALE = "stale"
    EDITED = "edited"
    ANSWERED = "answered"
    CANCELLED = "cancelled"
    INTERRUPTED = "interrupted"
    SETTINGS_CHANGED = "settings_changed"
    RULE_SAVED = "rule_saved"
    RULE_REVOKED = "rule_revoked"
    TRUST_CHANGED = "trust_changed"
    ACCESS_CHANGED = "access_changed"
    REWRITTEN = "rewritten"
    REVERTED = "reverted"
    ENDED = "ended"
    """Holds a call's outcome. Readers show it on the call's other entries."""


class Scope(StrEnum):
    """Where a saved rule holds."""

    CONVERSATION = "conversation"
    PROJECT = "project"
    EVERYWHERE = "everywhere"


class EventType(StrEnum):
    """The events that are stored and numbered."""

    RUN = "run"
    MESSAGE = "message"
    CALL = "call"
    APPROVAL = "approval"
    QUESTION = "question"
    NOTICE = "notice"
    CONVERSATION = "conversation"


OPEN_RUN_STATUSES = (RunStatus.QUEUED, RunStatus.RUNNING, RunStatus.WAITING)
OPEN_CALL_STATUSES = (CallStatus.PENDING, CallStatus.WAITING, CallStatus.RUNNING)

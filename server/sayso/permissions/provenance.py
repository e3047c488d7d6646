"""Where a call's addresses, hosts and commands came from, if not from the user.

It goes by the exact text, so it is a hint: a model that was told to disguise them can.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import urlsplit

from sqlmodel import Session, col, select

from sayso.domain.errors import NotFound
from sayso.domain.shapes import quoted
from sayso.domain.statuses import OPEN_CALL_STATUSES, ApprovalStatus, CallStatus
from sayso.domain.values import JsonObject, shorten, strings_in
from sayso.policy.decide import PolicyInput
from sayso.policy.footprint import Footprint
from sayso.policy.hosts import normalize_host
from sayso.runs.system_prompt import project_file_in
from sayso.store.queries import require, root_and_job_ids, root_id_of
from sayso.store.tables import Approval, Blob, Call, Conversation, Prompt, Question, Run

MOST_LISTED = 20
_MOST_SOUGHT = 40
_SCANNED_CHARS = 200_000
_READERS = ("read_file", "grep", "bash")
_ENDINGS = (
    "com|org|net|io|dev|app|ai|co|me|info|biz|xyz|ru|cn|de|uk|fr|eu|us|cloud|site|top|example"
)
_ADDRESS = re.compile(r"\b[a-z][a-z0-9+]{1,9}://[^\s\"'`<>|;\\)\]]{1,2000}", re.I)
_NAME = re.compile(
    r"(?<![\w.+-])(?:[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}"
    rf"|(?:[\w-]{{1,63}}\.){{1,8}}(?:{_ENDINGS})|\d{{1,3}}(?:\.\d{{1,3}}){{3}})(?![\w(-]|\.\w)",
    re.I,
)


@dataclass(frozen=True)
class Source:
    id: str
    label: str
    text: str


def _outside_calls(
    session: Session, conversation_id: str
) -> list[tuple[str, str, str, CallStatus]]:
    query = select(Call.id, Call.tool, Call.outside, Call.status).where(
        col(Call.conversation_id).in_(root_and_job_ids(session, conversation_id)),
        col(Call.outside).is_not(None),
        col(Call.status).not_in(OPEN_CALL_STATUSES),
    )
    rows = session.exec(query.order_by(col(Call.id).desc()))
    return [(id, tool, outside or "", CallStatus(status)) for id, tool, outside, status in rows]


def hosts_read(session: Session, conversation_id: str) -> frozenset[str] | None:
    """None if no outside content has been read. It is read off the calls, which nothing trims."""
    if not (calls := _outside_calls(session, conversation_id)):
        return None
    pages = (
        at for _, tool, at, status in calls if (tool, status) == ("web_fetch", CallStatus.SUCCEEDED)
    )
    return frozenset(map(_host_of, pages))


def _host_of(address: str) -> str:
    try:
        return normalize_host(urlsplit(address).hostname or "")
    except ValueError:
        return ""


def text_pattern(text: str) -> re.Pattern[str]:
    """The text in any case and spacing, but not as a part of a longer word or host."""
    return re.compile(
        r"(?<![\w-])" + r"\s+".join(map(re.escape, text.split())) + r"(?![\w-]|\.\w)", re.I
    )


def _sought(arguments: JsonObject, footprint: Footprint) -> list[str]:
    commands = (part.text for part in footprint.parts if part.command and not part.command.neutral)
    found = [text for text in commands if len(text) <= 2_000 and re.search(r"\S[\s/]+\S", text)]
    written = "\n".join(strings_in(arguments))[:_SCANNED_CHARS]
    for address in (each.rstrip(".,:!?") for each in _ADDRESS.findall(written)):
        found += [address, re.split(r"[?#]", address)[0].rstrip("/"), _host_of(address)]
    found += [
        *footprint.requested_hosts,
        *(host for part in footprint.parts for host in part.hosts),
    ]
    found += _NAME.findall(written)
    return list(dict.fromkeys(text for text in found if text.strip()))[:_MOST_SOUGHT]


def _typed_in(question: Question) -> list[str]:
    """A choice that was offered is the words of whoever asked."""
    offered = {text.strip() for text in strings_in([question.options, question.form])}
    return [text for text in strings_in(question.answer) if text.strip() not in offered]


def users_words(session: Session, conversation_id: str) -> str:
    conversation_id = root_id_of(session, conversation_id)  # a job's prompt is a model's words
    settings = require(session, Conversation, conversation_id).settings
    # A note on a declined card names what the user does not want.
    notes = select(Approval.note).where(
        Approval.conversation_id == conversation_id, Approval.status != ApprovalStatus.DECLINED
    )
    questions = session.exec(select(Question).where(Question.conversation_id == conversation_id))
    said = [
        *session.exec(select(Run.input).where(Run.conversation_id == conversation_id)),
        *session.exec(notes),
        *map(_typed_in, questions),
    ]
    return "\n".join(strings_in([*said, settings.get("instructions")]))


def source_of_call(session: Session, call: Call) -> Source:
    whole = session.get(Blob, call.blob_id) if call.blob_id else None
    label = call.outside or {
        "read_file": f"the file {call.arguments.get('path')}",
        "grep": "the files that were searched",
    }.get(call.tool, "the output of a command")
    return Source(call.id, shorten(label, 200), whole.content if whole else call.result or "")


def source_of_blob(blob: Blob) -> Source:
    text = blob.content if blob.media_type.startswith("text/") else blob.text
    return Source(blob.id, f"the attachment {blob.name}", text or "")


def _of_prompt(session: Session, prompt: Prompt) -> Source:
    used = select(Run).where(
        Run.conversation_id == prompt.conversation_id, Run.prompt_id == prompt.id
    )
    run = session.exec(used.limit(1)).first()
    name, text = project_file_in(prompt.system, run.settings.get("instructions", "") if run else "")
    return Source(prompt.id, f"the file {name}", text)


def _sources(session: Session, conversation_id: str, prompt: Prompt) -> Iterator[Source]:
    """Outside content first, and of each kind the earliest first."""
    family = root_and_job_ids(session, conversation_id)
    calls = select(Call).where(col(Call.conversation_id).in_(family)).order_by(col(Call.id))
    ran = calls.where(col(Call.status).in_((CallStatus.SUCCEEDED, CallStatus.FAILED)))
    for query in (
        calls.where(col(Call.outside).is_not(None)),
        ran.where(col(Call.outside).is_(None), col(Call.tool).in_(_READERS)),
    ):
        for call in session.exec(query):
            yield source_of_call(session, call)
    attached = select(Blob).where(Blob.conversation_id == conversation_id, col(Blob.name) > "")
    yield from map(source_of_blob, session.exec(attached))
    yield _of_prompt(session, prompt)


def trace(
    session: Session, conversation_id: str, policy_input: PolicyInput, prompt: Prompt
) -> JsonObject:
    read = {at: id for id, _, at, _ in _outside_calls(session, conversation_id)}
    listed = [{"source_id": id, "label": shorten(at, 200)} for at, id in read.items()]

    sought = _sought(policy_input.arguments, policy_input.footprint)
    said = users_words(session, conversation_id) if sought else ""
    left = {text: pattern for text in sought if not (pattern := text_pattern(text)).search(said)}
    marks: list[JsonObject] = []
    for source in _sources(session, conversation_id, prompt) if left else ():
        lowered = source.text.lower()
        for text, pattern in list(left.items()):
            if max(text.lower().split(), key=len) in lowered and pattern.search(source.text):
                del left[text]
                marks.append({"text": text, "source_id": source.id, "label": source.label})
    return {"read": listed[:MOST_LISTED], "more_read": len(listed[MOST_LISTED:]), "marks": marks}


def find_source(session: Session, conversation_id: str, id: str) -> Source:
    row = session.get(Call, id) or session.get(Blob, id) or session.get(Prompt, id)
    if row is None or row.conversation_id not in root_and_job_ids(session, conversation_id):
        raise NotFound(f"This conversation has no source {quoted(id)}.")
    if isinstance(row, Call):
        return source_of_call(session, row)
    return source_of_blob(row) if isinstance(row, Blob) else _of_prompt(session, row)

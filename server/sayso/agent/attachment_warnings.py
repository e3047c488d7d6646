"""Tells the user of images and PDFs that a model would not get, before they are sent."""

from collections.abc import Sequence
from dataclasses import dataclass

from sqlmodel import Session

from sayso.agent.history import AttachedFile, History
from sayso.domain import limits
from sayso.domain.errors import Invalid
from sayso.domain.shapes import quoted
from sayso.model.capabilities import Capabilities
from sayso.model.registry import ModelRegistry
from sayso.runs.attachments import PDF
from sayso.store.database import Database
from sayso.store.queries import require
from sayso.store.tables import Blob, Conversation, Prompt
from sayso.tools.blobs import TEXT_MEDIA_TYPE

_FOR_IMAGES = "choose a model that can see, or set `images: true` in sayso.yaml if this one can"
_FOR_PDFS = "choose a model that reads PDFs, or attach the pages as images for one that can see"
_FOR_ROOM = "start a new conversation, or summarise this one's older turns"


@dataclass(frozen=True)
class Omission:
    """The part of one attachment that a model would not get."""

    problem: str
    help: str
    is_total: bool


def find_omission(file: AttachedFile, model: str, capabilities: Capabilities) -> Omission | None:
    is_pdf = file.media_type == PDF
    if is_pdf and not capabilities.pdfs:
        why, help = f"The model {model} does not read PDFs", _FOR_PDFS
    elif not is_pdf and not capabilities.images:
        why, help = f"The model {model} cannot see images", _FOR_IMAGES
    elif not file.has_room:
        why, help = "This conversation holds too many images and PDF pages", _FOR_ROOM
    else:
        return None

    name = quoted(file.name)
    if not file.text_chars:
        scanned = ", which has no text" if is_pdf else ""
        return Omission(f"{why}, so it gets nothing of {name}{scanned}.", help, is_total=True)
    is_cut = file.text_chars >= limits.MESSAGE_CHARS
    part = f"the first {file.text_chars:,} characters" if is_cut else "the text"
    problem = f"{why}, so it gets only {part} of {name}, without pictures or scanned pages."
    return Omission(problem, help, is_total=False)


class AttachmentCheck:
    """Finds what a model would not get of the files in a new message."""

    def __init__(self, database: Database, models: ModelRegistry) -> None:
        self._database = database
        self._models = models

    async def omissions(
        self, files: Sequence[Blob | str], conversation_id: str | None, model: str | None = None
    ) -> list[Omission]:
        """List the omissions. Each file is new, or the id of an upload.

        `model` is used only for a conversation that does not exist yet.
        """
        if all(isinstance(file, Blob) and file.media_type == TEXT_MEDIA_TYPE for file in files):
            return []

        def read(session: Session) -> tuple[str | None, list[AttachedFile]]:
            if conversation_id is None:
                return model, _as_attached(session, "", files)
            chosen = require(session, Conversation, conversation_id).model
            return chosen, _as_attached(session, conversation_id, files)

        chosen, attached = await self._database.read(read)
        if not attached:
            return []
        name = chosen or self._models.default
        capabilities = await self._models.capabilities(name, load=False)
        return [found for file in attached if (found := find_omission(file, name, capabilities))]

    async def require_readable(
        self, files: Sequence[Blob | str], conversation_id: str | None, model: str | None = None
    ) -> None:
        """Refuse a message if the model would get nothing at all of one of its files."""
        omissions = await self.omissions(files, conversation_id, model)
        if lost := [each for each in omissions if each.is_total]:
            problem = " ".join(("The message was not sent.", *(each.problem for each in lost)))
            help = f"remove the file; or {lost[0].help}"
            raise Invalid(problem, help, code="attachment_not_seen")


def _as_attached(
    session: Session, conversation_id: str, files: Sequence[Blob | str]
) -> list[AttachedFile]:
    """Return the images and PDFs among the files, as if added to the end of the conversation."""
    blobs = []
    for file in files[: limits.ATTACHMENTS]:
        blob = session.get(Blob, file) if isinstance(file, str) else file
        # Sending refuses an id that is not this conversation's.
        is_usable = blob is file or (blob and blob.conversation_id == conversation_id)
        if blob and is_usable and blob.name and blob.media_type != TEXT_MEDIA_TYPE:
            blobs.append(blob)

    blank = Prompt(
        id="", conversation_id=conversation_id, position=0, model="", system="", tools=[]
    )
    history = History(blank)
    if blobs and conversation_id:
        history.load_new_rows(session)
    # A request that is repeated under its Idempotency-Key finds its own files there.
    earlier = {file.id: file for file in history.attached}
    return [earlier.get(blob.id) or history.attach(blob, 0) for blob in blobs]

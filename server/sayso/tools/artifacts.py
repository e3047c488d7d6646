"""The create_artifact and update_artifact tools."""

from typing import Annotated, Literal

from pydantic import Field
from sqlmodel import Session

from sayso.domain import limits
from sayso.domain.modes import Effect
from sayso.domain.shapes import NonBlankText, Shape, quoted
from sayso.domain.values import new_id
from sayso.domain.verdicts import Policy
from sayso.store.queries import find_artifact
from sayso.store.tables import Artifact
from sayso.tools.base import BuiltIn, Context, Result, ToolFailed
from sayso.tools.fs.threads import run_to_completion

Title = Annotated[NonBlankText, Field(max_length=limits.NAME_CHARS)]
Content = Annotated[NonBlankText, Field(max_length=limits.ARTIFACT_CHARS)]


class CreateArguments(Shape):
    kind: Literal["markdown", "code", "html", "svg"]
    title: Title
    content: Content
    language: NonBlankText | None = Field(default=None, max_length=40, description="For code.")


class UpdateArguments(Shape):
    artifact_id: Title
    content: Content = Field(description="The whole new content.")
    title: Title | None = None


class CreateArtifact(BuiltIn[CreateArguments]):
    """Stores the first version of a document that is shown beside the chat."""

    name = "create_artifact"
    description = (
        "Show a document, a piece of code, a web page or a drawing in a panel beside the chat. Use "
        "it for work that the user will keep. HTML and SVG run in a frame with no network, so put "
        "scripts, styles and images inline. The frame also lacks localStorage and other storage, "
        "cookies, alert, confirm, prompt, pop-ups, downloads, workers, the clipboard and links to "
        "other pages. A form is never sent, so handle its submit event in a script."
    )
    shape = CreateArguments
    policy = Policy.AUTO
    effect = Effect.NONE

    async def run(self, arguments: CreateArguments, context: Context) -> Result:
        first = Artifact(
            id=new_id("art"),
            version=1,
            conversation_id=context.conversation_id,
            call_id=context.call_id,
            **arguments.model_dump(),
        )
        await run_to_completion(context.database.write(lambda session: session.add(first)))
        return Result(f"Created the artifact {first.id}, version 1. The user can see it.")


class UpdateArtifact(BuiltIn[UpdateArguments]):
    """Adds a version to one of this conversation's artifacts."""

    name = "update_artifact"
    description = "Save a new version of an artifact. The earlier versions are kept."
    shape = UpdateArguments
    policy = Policy.AUTO
    effect = Effect.NONE

    async def run(self, arguments: UpdateArguments, context: Context) -> Result:
        def add_version(session: Session) -> int:
            last = find_artifact(session, arguments.artifact_id)
            if last is None or last.conversation_id != context.conversation_id:
                problem = f"This conversation has no artifact {quoted(arguments.artifact_id)}."
                raise ToolFailed(problem, "use the id that create_artifact gave")
            kept = last.model_dump(include={"id", "conversation_id", "kind", "language"})
            kept |= {"title": arguments.title or last.title, "content": arguments.content}
            session.add(Artifact(version=last.version + 1, call_id=context.call_id, **kept))
            return last.version + 1

        version = await run_to_completion(context.database.write(add_version))
        return Result(f"Saved version {version} of the artifact {arguments.artifact_id}.")

"""What clients send."""

from typing import Annotated, Any, Self

from pydantic import Field, ModelWrapValidatorHandler, ValidationError, model_validator

from sayso.domain import limits
from sayso.domain.settings import Settings
from sayso.domain.shapes import Shape, Text, Words
from sayso.http.request import invalid
from sayso.runs.conversations import Edits

Name = Annotated[Words, Field(max_length=limits.NAME_CHARS)]
Location = Annotated[Words, Field(max_length=4096)]


class Body(Shape):
    @model_validator(mode="wrap")
    @classmethod
    def _in_plain_words(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        try:
            return handler(value)
        except ValidationError as error:
            raise invalid(error) from None


class NewProject(Body):
    name: Name | None = Field(default=None, description="The folder's name if left out.")
    path: Location | None = Field(default=None, description="A folder on the server.")
    repo_url: Location | None = Field(default=None, description="A repository to clone.")


class ConversationChanges(Body):
    title: Name | None = None
    model: Name | None = Field(default=None, description="null means the server's default.")
    settings: Settings = Field(default_factory=Settings, description="Replaced whole.")

    def edits(self) -> Edits:
        edits = Edits()
        if "title" in self.model_fields_set:
            edits["title"] = self.title
        if "model" in self.model_fields_set:
            edits["model"] = self.model
        if "settings" in self.model_fields_set:
            edits["settings"] = self.settings
        return edits


class NewConversation(ConversationChanges):
    project_id: Name | None = None


class NewMessage(Body):
    text: Words = Field(max_length=limits.MESSAGE_CHARS)


class Answer(Body):
    approved: bool
    note: Annotated[Text, Field(max_length=limits.NOTE_CHARS)] | None = Field(
        default=None, description="Passed on to the model."
    )


class QuestionAnswer(Body):
    answer: Any = Field(default=None, description="Text for a question; an object for a form.")
    declined: bool = Field(default=False, description="true, in place of an answer.")

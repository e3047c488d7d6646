"""What clients send."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from sayso.conversations.approvals import ApprovalAnswer
from sayso.conversations.service import ConversationPatch
from sayso.domain import limits
from sayso.domain.settings import Headless, Permissions, Settings, validate_policy
from sayso.domain.shapes import NonBlankText, Shape, Text
from sayso.domain.statuses import Scope
from sayso.domain.values import JsonObject
from sayso.domain.verdicts import Policy
from sayso.http.request import invalid

Name = Annotated[NonBlankText, Field(max_length=limits.NAME_CHARS)]
Location = Annotated[NonBlankText, Field(max_length=4096)]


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

    def edits(self) -> ConversationPatch:
        edits = ConversationPatch()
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
    text: NonBlankText = Field(max_length=limits.MESSAGE_CHARS)
    attachments: list[Name] = Field(default_factory=list, description="Ids of uploaded files.")
    headless: Headless | None = None


class NewBranch(Body):
    before: Name | None = Field(default=None, description="The first run to leave out.")


ScopeName = Literal["conversation", "project", "everywhere"]


class Remember(Shape):
    rule: Text | Annotated[list[Text], Field(min_length=1, max_length=50)]
    scope: ScopeName


class Answer(Body):
    approved: bool
    note: Annotated[Text, Field(max_length=limits.NOTE_CHARS)] | None = Field(
        default=None, description="Passed on to the model."
    )
    arguments: JsonObject | None = Field(default=None, description="Replace the call's own, whole.")
    remember: Remember | None = Field(default=None, description="Allow rules; deny if declined.")

    def given(self) -> ApprovalAnswer:
        if self.remember is None:
            return ApprovalAnswer(self.approved, self.note, self.arguments)
        rule = self.remember.rule
        rules = (rule,) if isinstance(rule, str) else tuple(rule)
        return ApprovalAnswer(
            self.approved, self.note, self.arguments, rules, Scope(self.remember.scope)
        )


class CallToCheck(Body):
    tool: Name
    arguments: JsonObject = Field(default_factory=dict)


class TrustChange(Body):
    trusted: bool
    digest: Name | None = Field(default=None, description="Of the files as you saw them.")


class RuleToSave(Body):
    rule: Text
    policy: Annotated[Policy, BeforeValidator(validate_policy)] = Policy.AUTO
    scope: ScopeName
    conversation_id: Name | None = None
    project_id: Name | None = None


class Proposal(Body):
    permissions: Permissions = Field(default_factory=Permissions)
    settings_file: Text | None = Field(default=None, description="The text of a settings file.")
    conversation_id: Name | None = None
    project_id: Name | None = None


class QuestionAnswer(Body):
    answer: Any = Field(default=None, description="Text for a question; an object for a form.")
    declined: bool = Field(default=False, description="true, in place of an answer.")


class NewTeam(Body):
    members: list[Name] = Field(default_factory=list, max_length=1_000)
    approvers: list[Name] = Field(
        default_factory=list,
        max_length=1_000,
        description="If there are any, only they answer its cards.",
    )
    second_person: bool = Field(
        default=False, description="Nobody answers the cards of their own runs."
    )


class NewGrant(Body):
    kind: Literal["git", "mcp"]
    target: Location = Field(
        description="A git host, group, repository or folder; an MCP server's name; or `*`."
    )


class NewUser(Body):
    name: Name
    password: str
    is_admin: bool = False

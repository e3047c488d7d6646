"""The undo tool, with which the model takes back what one of its own calls changed."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol

from pydantic import Field

from sayso.domain.changes import stored_path
from sayso.domain.errors import Forbidden
from sayso.domain.modes import Effect
from sayso.domain.paths import is_under
from sayso.domain.shapes import NonBlankText, Shape
from sayso.domain.verdicts import Policy, Preview
from sayso.policy.decide import PolicyInput
from sayso.policy.footprint import Footprint, Part
from sayso.policy.rules import EDIT_TOOLS, RuleKind
from sayso.tools.base import BuiltIn, Context, InspectContext, Result, ToolFailed
from sayso.tools.git.client import Git


class UndoArguments(Shape):
    paths: list[NonBlankText] | None = Field(
        default=None, min_length=1, description="Files or folders. Leave it out for all."
    )
    call: NonBlankText | None = Field(
        default=None, description="The call's id. By default, the latest that changed them."
    )


@dataclass(frozen=True)
class UndoRequest:
    """What the model asks to undo, in one conversation."""

    conversation_id: str
    root: str
    call: str | None
    paths: Sequence[str] | None


class UndoBackend(Protocol):
    """The undo engine as the tool uses it. Each method raises ToolFailed with the reason."""

    async def paths(self, request: UndoRequest) -> list[str]:
        """List the absolute paths that the undo may change."""

    async def preview(self, request: UndoRequest) -> Preview: ...

    async def apply(self, request: UndoRequest, context: Context) -> str:
        """Undo it, and say what was done."""


class UndoCall(BuiltIn[UndoArguments]):
    """Undoes a call of the model's own. The gate decides it as an edit of the same files."""

    name = "undo"
    description = "Undo what one of your earlier calls changed in the project, such as a deletion."
    shape = UndoArguments
    policy = Policy.AUTO
    effect = Effect.EDIT
    needs_project = True
    repeatable = True  # An undo that a crash cut off is rolled back, and none is made twice.

    def __init__(self, backend: Callable[[], UndoBackend] | None) -> None:
        """`backend` is None where only the tools' names and schemas are needed."""
        self._get_backend = backend

    @property
    def _backend(self) -> UndoBackend:
        if self._get_backend is None:
            raise ToolFailed("Nothing can be undone without a running Sayso.")
        return self._get_backend()

    @property
    def policy_input(self) -> PolicyInput:
        """Whatever restricts the tools that edit files restricts this one too."""
        return replace(super().policy_input, names=(self.name, *EDIT_TOOLS))

    async def footprint(self, arguments: UndoArguments, context: InspectContext) -> Footprint:
        workspace = context.workspace
        paths = await self._backend.paths(_request(arguments, context))
        hooks = await Git.at(workspace.root, context.environment).hooks_and_includes()

        def part(path: str) -> Part:
            target = workspace.target(path)
            reading = context.rules.for_path(RuleKind.READ, target, restricting=True)
            if any(rule.policy is Policy.DENY for rule in reading):
                # The policy would deny it too, but its reason would name the hidden file.
                problem = "The call changed files that a rule keeps you from reading."
                raise Forbidden(problem, "name other `paths`, or ask the user to undo it")
            if is_under(path, *hooks):
                why = "This file is protected, because git takes settings or hooks from it."
                target = replace(target, protected_reason=why)
            return Part(stored_path(str(workspace.relative(Path(path)))), writes=[target])

        return Footprint(await asyncio.to_thread(tuple, map(part, paths)))

    async def preview(self, arguments: UndoArguments, context: Context) -> Preview:
        return await self._backend.preview(_request(arguments, context))

    async def run(self, arguments: UndoArguments, context: Context) -> Result:
        return Result(await self._backend.apply(_request(arguments, context), context))


def _request(arguments: UndoArguments, context: InspectContext) -> UndoRequest:
    root = str(context.workspace.root)
    return UndoRequest(context.conversation_id or "", root, arguments.call, arguments.paths)

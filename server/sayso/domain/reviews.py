"""What a review card stores about the command's harm, and about the answer."""

from pydantic import BaseModel, Field


class HarmedPath(BaseModel):
    """A path that a command harmed."""

    path: str = Field(description="As in the call's `changes`.")
    reason: str


class Review(BaseModel):
    """The details of a review card."""

    harmed: list[HarmedPath] = Field(description="The first 100.")
    more_harmed: int
    changes_note: str = Field(description="The list of changes, as the model gets it at a Stop.")
    undo_paths: list[str] | None = Field(
        default=None, description="Set if the answer undid only these, and kept the rest."
    )
    undo_problem: str | None = Field(default=None, description="Why the undo could not be made.")

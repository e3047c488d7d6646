"""The `permissions.autoMode` block of sayso.yaml."""

from collections.abc import Sequence
from typing import Any

from pydantic import ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from sayso.config.fields import Section
from sayso.domain.shapes import NonBlankText


class AutoMode(Section):
    """The operator's guidance for the model that judges calls in the auto mode."""

    model_config = ConfigDict(alias_generator=to_camel)

    allow: list[NonBlankText] = Field(default_factory=list)
    soft_deny: list[NonBlankText] = Field(default_factory=list)
    hard_deny: list[NonBlankText] = Field(default_factory=list)
    environment: list[NonBlankText] = Field(default_factory=list)
    classify_all_shell: bool = False

    @model_validator(mode="before")
    @classmethod
    def _flatten_hints(cls, value: Any) -> Any:
        """Accept the lists at the top or under `hints`, and join those that are in both."""
        if not isinstance(value, dict) or not isinstance(hints := value.get("hints") or {}, dict):
            return value
        flat = {key: item for key, item in value.items() if key != "hints"}
        for key, item in hints.items():
            both = isinstance(item, list) and isinstance(flat.get(key), list)
            flat[key] = flat[key] + item if both else item
        return flat

    @classmethod
    def joined(cls, parts: Sequence["AutoMode"]) -> "AutoMode":
        lists = ("allow", "soft_deny", "hard_deny", "environment")
        values = {name: [text for part in parts for text in getattr(part, name)] for name in lists}
        is_all = any(part.classify_all_shell for part in parts)
        return cls().model_copy(update={**values, "classify_all_shell": is_all})

"""Reads a YAML file so that every mistake in it can be shown with its line."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from sayso.domain.errors import ConfigError
from sayso.domain.shapes import flaws_in, quoted

M = TypeVar("M", bound=BaseModel)
Place = tuple[str | int, ...]

_MOST_VALUES = 50_000  # aliases can make a small file stand for a vast or endless one


@dataclass(frozen=True)
class Document:
    path: Path
    value: Any
    lines: dict[Place, int]

    def error(self, place: Place, problem: str, help: str | None) -> ConfigError:
        while place and place not in self.lines:
            place = place[:-1]
        return ConfigError(f"{self.path}, line {self.lines.get(place, 1)}: {problem}", help)

    def validate(self, shape: type[M], value: Any, place: Place = ()) -> M:
        """Check the value found at `place` in this document."""
        try:
            return shape.model_validate(value)
        except ValidationError as error:
            flaw = flaws_in(error)[0]
            problem = flaw.problem if flaw.problem.startswith("`") else flaw.located
            raise self.error((*place, *flaw.place), problem, flaw.help) from None


def read_document(path: Path) -> Document:
    """A missing or empty file is an empty mapping."""
    try:
        source = path.read_bytes()
    except FileNotFoundError:
        return Document(path, {}, {})
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}", "make it a readable file") from None

    try:
        return _parse(path, source)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        tab = "'\\t'" in str(error.problem)
        help = "indent with spaces, not tabs" if tab else "check the indentation and quotes there"
        raise ConfigError(f"{path}, line {line}: {error.problem}", help) from None
    except yaml.reader.ReaderError as error:
        line = source[: error.position].count(b"\n") + 1
        problem = f"{path}, line {line}: this is not UTF-8 text ({error.reason})"
        raise ConfigError(problem, "save the file as UTF-8") from None
    except RecursionError:
        raise ConfigError(f"{path}: it is nested too deeply", "flatten it") from None
    except ValueError as error:
        raise ConfigError(f"{path}: {error}", "put the value in quotes") from None


def _parse(path: Path, source: bytes) -> Document:
    loader = yaml.SafeLoader(source)
    root = loader.get_single_node()
    if root is None:
        return Document(path, {}, {})

    lines: dict[Place, int] = {}
    for place, line in _places(path, root, ()):
        lines[place] = line
        if len(lines) > _MOST_VALUES:
            raise ConfigError(f"{path}: it holds over {_MOST_VALUES:,} values", "shorten it")
    value = loader.construct_document(root)
    return Document(path, {} if value is None else value, lines)


def _places(path: Path, node: yaml.Node, place: Place) -> Iterator[tuple[Place, int]]:
    if isinstance(node, yaml.SequenceNode):
        for index, item in enumerate(node.value):
            yield (*place, index), item.start_mark.line + 1
            yield from _places(path, item, (*place, index))
    elif isinstance(node, yaml.MappingNode):
        seen: dict[str, int] = {}
        for key, item in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            # YAML would keep the last of two, which could drop a deny without a word.
            if name in seen:
                problem = f"{path}, line {line}: {quoted(name)} is already on line {seen[name]}"
                raise ConfigError(problem, "keep one of them")
            seen[name] = line
            yield (*place, name), line
            yield from _places(path, item, (*place, name))

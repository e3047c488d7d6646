"""The `checkpoints` section of sayso.yaml, which says what is not saved before a command.

An entry is a name or a path from the project's root, with the wildcards of a .gitignore file.
"""

from typing import Annotated

from pydantic import AfterValidator, Field

from sayso.config.fields import Section
from sayso.domain.shapes import NonBlankText, quoted, validation_error

CACHES = (
    *("node_modules/", "bower_components/", ".pnpm-store/", ".next/", ".nuxt/", ".svelte-kit/"),
    *(".turbo/", ".parcel-cache/", ".angular/", ".nyc_output/", ".eslintcache", "*.tsbuildinfo"),
    *("__pycache__/", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/", ".tox/"),
    *(".nox/", "*.egg-info/", ".coverage", ".coverage.*", "htmlcov/", ".gradle/", ".dart_tool/"),
    *(".stack-work/", ".zig-cache/", ".DS_Store"),
)
"""Names that only tools use."""

BUILD_OUTPUT = (
    *("build/", "_build/", ".build/", "dist/", "target/", "obj/", "cmake-build-*/", ".cache/"),
    *("DerivedData/", "Pods/", "**/vendor/bundle/", "**/.yarn/cache/", "**/.terraform/providers/"),
    *("coverage/", "coverage.xml", "lcov.info", "logs/", "*.log", "*.pyc", "*.o", "*.class"),
)
"""Names that people use too, so they count only where git ignores them."""

MARKERS = ("pyvenv.cfg", "CACHEDIR.TAG")
"""Files that mark the folder that holds them as a cache."""


def _pattern(text: str) -> str:
    if text.startswith(("!", "#", "~")) or "\n" in text or ".." in text.split("/"):
        help = "write a name or a path inside the project, such as `out/` or `/data/*.parquet`"
        raise validation_error(f"{quoted(text)} is not a pattern of paths in a project", help)
    return text.removeprefix(".") if text.startswith("./") else text


_Pattern = Annotated[NonBlankText, AfterValidator(_pattern)]


class CheckpointsConfig(Section):
    """The operator's changes to the lists above."""

    skip: list[_Pattern] = Field(default_factory=list)
    """More paths that are not saved. In a repository, git must ignore them too."""
    keep: list[_Pattern] = Field(default_factory=list)
    """Paths that are saved even if they look like build output."""

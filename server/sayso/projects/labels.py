"""Labels projects so that those with the same name can be told apart."""

import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from sqlmodel import Session, select

from sayso.domain.actors import Actor
from sayso.store.tables import Project
from sayso.store.visibility import projects_visible_to


def is_clone(project: Project) -> bool:
    return project.path.endswith(f"/clones/{project.id}")


def load_project_labels(session: Session, who: Actor) -> dict[str, str]:
    """Label the projects that this user can see. Other projects have no effect on the labels."""
    return project_labels(session.exec(select(Project).where(projects_visible_to(who))))


def project_labels(projects: Iterable[Project]) -> dict[str, str]:
    """Return a distinct label for each project's id, oldest first.

    A label is the project's name. Namesakes also get the end of their path, as in `app (work/app)`.
    Clones, and projects that share a folder, are numbered from the oldest.
    """
    oldest_first = sorted(projects, key=lambda project: project.id)
    namesakes = defaultdict[str, list[Project]](list)
    for project in oldest_first:
        namesakes[_comparable(project.name)].append(project)

    labels = {project.id: project.name for project in oldest_first}
    taken = set(namesakes)
    for group in (group for group in namesakes.values() if len(group) > 1):
        endings = _distinct_endings({project.path for project in group if not is_clone(project)})
        numbers = Counter[str]()
        for project in group:
            place = endings.get(project.path, "clone")
            label = f"{project.name} ({place})"
            while _comparable(label) in taken:
                numbers[place] += 1
                label = f"{project.name} ({place} #{numbers[place] + 1})"
            taken.add(_comparable(label))
            labels[project.id] = label
    return labels


def _comparable(name: str) -> str:
    return unicodedata.normalize("NFKC", " ".join(name.split())).casefold()


def _distinct_endings(paths: set[str]) -> dict[str, str]:
    """Map each path to its shortest ending, of two folders or more, that no other path has."""

    def endings_of(path: str) -> list[str]:
        parts = PurePosixPath(path).parts
        return [str(PurePosixPath(*parts[-count:])) for count in range(2, len(parts) + 1)]

    counts = Counter(ending for path in paths for ending in endings_of(path))
    return {
        path: next((ending for ending in endings_of(path) if counts[ending] == 1), path)
        for path in paths
    }

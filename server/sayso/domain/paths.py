"""Compares paths as text, without looking at the disk."""


def path_below(folder: str, path: str) -> str | None:
    """Return the rest of the path after the folder, or None if it lies elsewhere."""
    if path == folder:
        return ""
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None


def is_under(path: str, *folders: str) -> bool:
    """Whether the path is one of the folders, or lies inside one."""
    return any(path_below(folder, path) is not None for folder in folders)

"""Runs git in a temporary, bare repository that has no refs and none of the project's settings.

Unlike tools/git/isolated_repo.py, this never runs git in the project at all, because the project's
git folder may be damaged or gone. It is given objects and index files, and nothing else.
"""

import os
import re
import shutil
import stat
import subprocess
import tempfile
import threading
from collections.abc import Collection, Iterable
from functools import cached_property
from pathlib import Path
from typing import Self

from sayso.checkpoints.git.files import Files, GitUnreadable, read_text
from sayso.config.environment import Environment
from sayso.domain import limits
from sayso.domain.values import shorten, storable
from sayso.sandbox.profile import env_with_safe_path

OBJECT_FILE = re.compile(r"[0-9a-f]{2}/[0-9a-f]{38,62}|pack/[^/]+\.(pack|idx)")
"""The name of a file that holds objects, from the `objects` folder."""

_MAX_LISTING_BYTES = 128 * 2**20
# A few bytes of a crafted object can unpack to gigabytes. The limit is in kilobytes.
_WITH_MEMORY_LIMIT = ("/bin/sh", "-c", 'ulimit -d 2097152 2>/dev/null; exec git "$@"', "git")


class ScratchRepo:
    """The temporary repository, as a context manager. Nothing is made until it is first used."""

    def __init__(self, environment: Environment, files: Files, common_dir: str) -> None:
        self._environment = environment
        self._files = files
        self._common_dir = common_dir
        self._alternates: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if "folder" in vars(self):
            shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def object_format(self) -> str:
        config = read_text(self._files, f"{self._common_dir}/config")
        return "sha256" if re.search(r"(?i)objectformat\s*=\s*sha256", config) else "sha1"

    @cached_property
    def folder(self) -> Path:
        parent = self._environment.work_dir
        parent.mkdir(0o700, parents=True, exist_ok=True)
        folder = Path(tempfile.mkdtemp(prefix="git-", dir=parent))
        for name in ("objects/info", "objects/pack", "refs"):
            (folder / name).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/sayso/none\n")
        (folder / "config").write_text(
            "[core]\nrepositoryFormatVersion = 1\nbare = true\n"
            "commitGraph = false\nmultiPackIndex = false\n"
            f"[extensions]\nobjectFormat = {self.object_format}\n"
            "[pack]\nuseBitmaps = false\nthreads = 1\nwindowMemory = 64m\n"
        )
        return folder

    @cached_property
    def _variables(self) -> dict[str, str]:
        project = os.path.dirname(self._common_dir)
        return {
            "PATH": env_with_safe_path(self._environment, project)["PATH"],
            "HOME": str(self.folder),
            "LC_ALL": "C",
            "GIT_DIR": str(self.folder),
            "GIT_CONFIG_GLOBAL": os.devnull,
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ALLOW_PROTOCOL": "",
        }

    def borrow_objects(self, listing: dict[str, int], without: Collection[str] = ()) -> None:
        """Let git read the objects on disk. `listing` has the modes of the files in `objects`."""
        objects = f"{self._common_dir}/objects"
        has_links = any(map(stat.S_ISLNK, listing.values()))
        leads_elsewhere = has_links or f"{objects}/info/alternates" in listing
        if listing and not (leads_elsewhere or without or "\n" in objects):
            self._add_alternate(objects)
            return

        # Git would follow links and alternates out of the project, so show it single files.
        for path, mode in listing.items():
            name = path.removeprefix(f"{objects}/")
            if stat.S_ISREG(mode) and OBJECT_FILE.fullmatch(name) and path not in without:
                self._place("borrowed", name).symlink_to(path)
        if (self.folder / "borrowed").exists():
            self._add_alternate(f"{self.folder}/borrowed")

    def copy_objects(self, files: Files, paths: Iterable[str]) -> None:
        for path in paths:
            name = path.removeprefix(f"{self._common_dir}/objects/")
            files.copy(path, self._place("objects", name))

    def mark_shallow(self, *sources: Files) -> None:
        """Tell git where a shallow clone's history ends."""
        text = "\n".join(read_text(files, f"{self._common_dir}/shallow") for files in sources)
        if commits := re.findall(r"(?m)^[0-9a-f]{40,64}$", text):
            (self.folder / "shallow").write_text("".join(f"{each}\n" for each in commits))

    def _place(self, store: str, name: str) -> Path:
        path = self.folder / store / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def _add_alternate(self, objects: str) -> None:
        with (self.folder / "objects/info/alternates").open("ab") as file:
            file.write(os.fsencode(f"{objects}\n"))

    def lines(self, *args: str, given: Iterable[str] = ()) -> list[str]:
        """Run git with lines as its input, and return the lines that it prints."""
        stdin = "".join(f"{line}\n" for line in given).encode()
        return os.fsdecode(self.run(*args, stdin=stdin)).split("\n")[:-1]

    def run(self, *args: str, stdin: bytes = b"", max_bytes: int = _MAX_LISTING_BYTES) -> bytes:
        """Return git's output. Raises GitUnreadable if it fails, or passes a limit."""
        with (
            tempfile.TemporaryFile(dir=self.folder) as given,
            tempfile.TemporaryFile(dir=self.folder) as errors,
        ):
            given.write(stdin)
            given.seek(0)
            with subprocess.Popen(
                [*_WITH_MEMORY_LIMIT, *args],
                cwd=self.folder,
                env=self._variables,
                stdin=given,
                stdout=subprocess.PIPE,
                stderr=errors,
            ) as process:
                output = _read_output(process, max_bytes)
            errors.seek(0)
            reason = storable(os.fsdecode(errors.read(2000))).strip().partition("\n")[0]

        if process.returncode:
            reason = reason.replace(str(self.folder), ".git")
            raise GitUnreadable(f"Git failed with: {shorten(reason, 200)}")
        return output


def _read_output(process: "subprocess.Popen[bytes]", max_bytes: int) -> bytes:
    is_late = threading.Event()

    def end() -> None:
        is_late.set()
        process.kill()

    timer = threading.Timer(limits.GIT_STATE_SECONDS, end)
    timer.start()
    output = bytearray()
    try:
        while process.stdout and (chunk := process.stdout.read(2**16)):
            output += chunk
            if len(output) > max_bytes:
                process.kill()
                raise GitUnreadable(f"Git's data for it is over {max_bytes // 2**20} MB.")
        process.wait()
    finally:
        timer.cancel()
    if is_late.is_set():
        raise GitUnreadable(f"Git did not finish in {limits.GIT_STATE_SECONDS} s.")
    return bytes(output)

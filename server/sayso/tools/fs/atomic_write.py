"""Replaces a file's content in one step, and keeps its owner, mode and attributes."""

import contextlib
import ctypes
import errno
import os
import secrets
import stat
import sys
from pathlib import Path

from sayso.tools.base import ToolFailed
from sayso.tools.fs.text_files import open_parent_folder, read_bytes

# The kernel ties these to the old content, and would drop or recompute them on any write.
_CONTENT_ATTRIBUTES = {"security.capability", "security.ima", "security.evm"}
_COPYFILE_ACL_AND_XATTR = 0b101


class ConcurrentChange(ToolFailed):
    """Another program saved the file between the caller's read and its write."""

    def __init__(self, name: str) -> None:
        super().__init__(f"{name} was changed by another program just now.", "try again")


def temp_file_name(token: str) -> str:
    return f".sayso-{token}.tmp"


def write_atomically(
    path: Path, data: bytes, *, replacing: bytes | None, token: str | None = None
) -> None:
    """Write `data`, if the file still holds `replacing`. None means that it must not exist.

    A reader, or a crash, finds either the old file or the new one. The exception is a file whose
    owner or attributes this process may not give to a new file: that one is written in place.
    `path` must be resolved. `token` names the temporary file, for a clean-up after a crash.
    """
    temp_name = temp_file_name(token or secrets.token_hex(6))
    with open_parent_folder(path, create=replacing is None) as folder:
        mode = 0o666 if replacing is None else 0o600
        descriptor = os.open(temp_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode, dir_fd=folder)
        try:
            write_and_sync(descriptor, data)
            if replacing is None:
                create_from(folder, temp_name, path.name)
            else:
                _replace(folder, temp_name, descriptor, path.name, data, replacing)
        finally:
            os.close(descriptor)
            with contextlib.suppress(FileNotFoundError):
                os.unlink(temp_name, dir_fd=folder)


def write_and_sync(descriptor: int, data: bytes) -> None:
    with open(descriptor, "wb", closefd=False) as file:
        file.seek(0)
        file.write(data)
        file.truncate()
    os.fsync(descriptor)


def _check_unchanged(folder: int, name: str, expected: bytes) -> None:
    if read_bytes(name, folder) != expected:
        raise ConcurrentChange(name)


def create_from(folder: int, temp_name: str, name: str) -> None:
    """Create the file by a hard link, which unlike a rename never replaces a newer file."""
    try:
        os.link(temp_name, name, src_dir_fd=folder, dst_dir_fd=folder, follow_symlinks=False)
    except FileExistsError:
        raise ConcurrentChange(name) from None
    except OSError:  # some file systems have no hard links
        if os.access(name, os.F_OK, dir_fd=folder):
            raise ConcurrentChange(name) from None
        os.replace(temp_name, name, src_dir_fd=folder, dst_dir_fd=folder)


def _replace(folder: int, temp: str, new: int, name: str, data: bytes, replacing: bytes) -> None:
    if not os.access(name, os.W_OK, dir_fd=folder):
        raise ToolFailed("The file is read-only.")
    old = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    try:
        has_same_metadata = copy_metadata(old, new)
    finally:
        os.close(old)

    _check_unchanged(folder, name, replacing)
    if has_same_metadata:
        os.replace(temp, name, src_dir_fd=folder, dst_dir_fd=folder)
    else:
        os.ftruncate(new, 0)  # Free the temporary file's space, which the write may need.
        write_in_place(folder, name, data, replacing)


def write_in_place(folder: int, name: str, data: bytes, replacing: bytes) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=folder)
    try:
        if os.fstat(descriptor).st_nlink > 1:  # another link may be outside the project
            raise ToolFailed(
                "The file cannot be replaced without losing its owner or attributes, "
                "and writing into it would change its other hard links.",
                "ask the user to make this change",
            )
        try:
            write_and_sync(descriptor, data)
        except OSError:
            write_and_sync(descriptor, replacing)
            raise
    finally:
        os.close(descriptor)


def copy_metadata(old: int, new: int) -> bool:
    """Give `new` the owner, mode, ACL and extended attributes of `old`. False if not permitted."""
    wanted, actual = os.fstat(old), os.fstat(new)
    try:
        if (wanted.st_uid, wanted.st_gid) != (actual.st_uid, actual.st_gid):
            os.fchown(new, wanted.st_uid, wanted.st_gid)
        _copy_attributes(old, new)
        os.fchmod(new, stat.S_IMODE(wanted.st_mode))
    except OSError:
        return False
    return True


if sys.platform == "darwin":

    def _copy_attributes(old: int, new: int) -> None:
        """Python has no functions for extended attributes on macOS."""
        if ctypes.CDLL(None, use_errno=True).fcopyfile(old, new, None, _COPYFILE_ACL_AND_XATTR):
            raise OSError(ctypes.get_errno(), "The file's attributes cannot be copied")

else:

    def _copy_attributes(old: int, new: int) -> None:
        """Linux keeps a file's ACL among its extended attributes."""
        wanted, actual = _attributes_of(old), _attributes_of(new)
        for name in actual.keys() - wanted.keys():  # such as an ACL inherited from the folder
            os.removexattr(new, name)
        for name, value in wanted.items() - actual.items():
            os.setxattr(new, name, value)

    def _attributes_of(descriptor: int) -> dict[str, bytes]:
        try:
            names = set(os.listxattr(descriptor)) - _CONTENT_ATTRIBUTES
        except OSError as error:
            if error.errno == errno.ENOTSUP:
                return {}
            raise
        return {name: os.getxattr(descriptor, name) for name in names}

"""Makes seeded random changes to the current folder. Tests pass this source to a real command."""

import os
import random
import shutil
import subprocess
import sys

NAMES = [b"a", b"b", b"c.txt", b"A.txt", b"two words", b"caf\xc3\xa9", b"caf\xe9", b"new\nline"]
NAMES += [b"-rf", b".hidden", b"secret.ignored", b"\xef\xbf\xbde9"]
GIT_COMMANDS = [
    "git add -A",
    "git add -A && git commit -qm Work",
    "git add -A && git commit -q --amend -m Again",
    "git checkout -q -b branch{n}",
    "git branch -q -D branch{n}",
    "git tag tag{n}",
    "git stash -q -u",
    "git stash drop -q",
    "git reset -q --hard HEAD~1",
    "git clean -qfdx",
]


def walk(folder=b"."):
    for name in sorted(os.listdir(folder)):
        if name != b".git":
            yield (path := os.path.join(folder, name))
            if is_folder(path):
                yield from walk(path)


def is_folder(path):
    return os.path.isdir(path) and not os.path.islink(path)


def remove(path):
    if is_folder(path):
        for each in (path, *filter(is_folder, walk(path))):
            os.chmod(each, 0o700)
        shutil.rmtree(path)
    elif os.path.lexists(path):
        os.unlink(path)


def content(rng):
    lines = b"".join(b"line %d\r\n" % rng.randrange(9) for _ in range(rng.randrange(6)))
    return rng.choice([b"", lines, lines.replace(b"\r", b""), rng.randbytes(40)])


def change_once(rng, with_git):
    paths = list(walk())
    folder = rng.choice([b".", *filter(is_folder, paths)])
    new = os.path.join(folder, rng.choice(NAMES))
    old = rng.choice(paths or [new])
    action = rng.choice(
        [
            "file",
            "file",
            "file",
            "folder",
            "folder",
            "link",
            "edit",
            "delete",
            "move",
            "mode",
            "git",
        ]
    )

    if action in ("file", "folder", "link"):
        remove(new)
    if action == "file":
        with open(new, "wb") as file:
            file.write(content(rng))
    elif action == "folder":
        os.mkdir(new)
    elif action == "link":
        os.symlink(rng.choice([*NAMES, b"..", b"../../outside"]), new)
    elif action == "delete":
        remove(old)
    elif action == "move":
        os.rename(old, new)
    elif action == "git" and with_git:
        subprocess.run(rng.choice(GIT_COMMANDS).format(n=rng.randrange(3)), shell=True)
    elif os.path.islink(old):
        return
    elif action == "edit":
        with open(old, "ab") as file:
            file.write(content(rng))
    elif action == "mode":
        modes = [0o755, 0o700, 0o555, 0o1777] if is_folder(old) else [0o644, 0o600, 0o444, 0o755]
        os.chmod(old, rng.choice(modes))


if __name__ == "__main__":
    rng = random.Random(sys.argv[1])
    for _ in range(int(sys.argv[2])):
        try:
            change_once(rng, with_git=os.path.isdir(".git"))
        except OSError:
            continue  # The change does not fit the tree, as with a write to a read-only file.

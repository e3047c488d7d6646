"""Makes calls that change a project, and reads a project's whole state."""

import os
import stat
import subprocess

from support.model import use


def tree(folder):
    """Every path outside git's folders, with its kind, its mode and its content or target."""
    found = {}
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (os.path.join(parent, name) for name in folders + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            found[os.path.relpath(path, folder)] = stat.filemode(mode), content
    return found


def git_state(folder):
    """HEAD, the refs, the index and the stash. It fails if an object that they need is missing."""
    commands = "cat .git/HEAD; git for-each-ref; git ls-files --stage; git stash list --format=%H"
    commands += "; git rev-list --objects --all --indexed-objects --quiet"
    env = {"PATH": os.environ["PATH"], "HOME": os.devnull}
    done = subprocess.run(["sh", "-ec", commands], cwd=folder, env=env, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().splitlines()


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def bash(command):
    return use("bash", command=command)


def run_calls(sayso, chat, *calls):
    """Have the model make these calls, allow any cards, and return the completed run."""
    run = sayso.send(chat, *calls)
    while sayso.api("GET", f"/runs/{run}?wait=50")["approval"]:
        sayso.answer(run)
    return sayso.wait_for_run(run)


def ran(sayso, command, chat=None):
    """Run a command that must succeed, and return the API path that undoes it."""
    [call] = run_calls(sayso, chat or sayso.chat(bash="auto"), bash(command))["tool_calls"]
    assert call["status"] == "succeeded", call["result"]
    return f"/calls/{call['id']}/revert"


def refused(sayso, path, body=None, status=409):
    """Check that an undo is refused and changes nothing, and return the reason."""
    before = tree(sayso.folder)
    reply = sayso.request("POST", f"/api{path}", body)
    assert reply.status_code == status, reply.text
    assert tree(sayso.folder) == before
    return reply.json()["detail"]

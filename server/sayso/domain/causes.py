"""Says in plain words why the system or a library failed, without Python's names and numbers."""

import os
import subprocess
from json import JSONDecodeError

from sayso.domain.errors import SaysoError


def describe_cause(error: BaseException) -> str:
    """Return a phrase with no full stop, to follow a colon or to stand in brackets."""
    match error:
        case BaseExceptionGroup():
            return describe_cause(error.exceptions[0])
        case SaysoError():
            return error.problem.removesuffix(".")
        case OSError(strerror=str(reason), filename=str() | bytes() | os.PathLike() as name):
            return f"{reason}: {os.fsdecode(name)}"
        case OSError(strerror=str(reason)):
            return reason
        case TimeoutError() | subprocess.TimeoutExpired():
            return "it took too long"
        case subprocess.CalledProcessError():
            return f"a program ended with status {error.returncode}"
        case UnicodeError():
            return "it holds text that is not valid in its encoding"
        case JSONDecodeError():
            return f"it is not JSON ({error})"
        case KeyError():
            return f"{error} is missing"
        case _:
            return str(error).removesuffix(".") or "no reason was given"

"""Loopback ports for servers that have yet to start."""

import socket
import sys

_reserved = []


def free_port():
    """Stays bound but not listening, so that Linux gives it to nobody who asks for any port.

    A server that names it, with SO_REUSEADDR, can still take it. macOS would refuse that.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    _reserved.append(holder)
    if len(_reserved) > (50 if sys.platform == "linux" else 0):
        _reserved.pop(0).close()
    return port


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0

"""Loopback ports that stay free until their server binds them, and while it restarts."""

import fcntl
import functools
import os
import random
import socket
import tempfile
from pathlib import Path

from turnstream.errors import TurnstreamError

HOST = "127.0.0.1"

# Below the ephemeral range, where an outgoing connection could take a stopped server's port.
_PORTS = range(20_000, 32_000)
_untried = iter(random.SystemRandom().sample(_PORTS, len(_PORTS)))


def free_port() -> int:
    """Return an unused port that no other call, in any of this user's live processes, has returned."""
    for port in _untried:
        try:
            # One byte per port: the system releases the claims when this process ends.
            fcntl.lockf(_claims(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            continue
        return port
    raise TurnstreamError(f"No port from {_PORTS[0]} to {_PORTS[-1]} is free on {HOST}; stop some servers.")


@functools.cache
def _claims() -> int:
    path = Path(tempfile.gettempdir(), f"turnstream-ports-{os.getuid()}")
    try:
        return os.open(path, os.O_CREAT | os.O_WRONLY | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise TurnstreamError(f"Cannot open {path}: {error.strerror}; set TMPDIR elsewhere.") from error

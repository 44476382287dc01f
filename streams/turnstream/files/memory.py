"""What `send` remembers between runs: under which turn it sent what.

A log's copy cannot show that its original was sent and then deleted, nor a run of `codex exec` what the
thread had used before it.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from hashlib import sha256
from itertools import islice

from platformdirs import user_state_path

from turnstream.files.inputs import ProblemListener

Memory = dict[str, str]
"""Ids, times and counts only. An entry is added once, and never changed."""


@contextmanager
def remembered(destination: str, listener: ProblemListener) -> Iterator[Memory]:
    """Each run appends one line, so runs side by side need no lock."""
    path = user_state_path("turnstream") / "sent" / f"{sha256(destination.encode()).hexdigest()[:16]}.jsonl"
    memory: Memory = {}
    with suppress(OSError), path.open("rb") as file:
        for line in reversed(file.readlines()):  # so that the first run to add an entry wins
            with suppress(ValueError):  # a line that a crash cut short
                memory |= json.loads(line)
    known = len(memory)
    try:
        yield memory
    finally:
        if added := dict(islice(memory.items(), known, None)):
            try:
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("ab", buffering=0) as log:
                    log.write(b"\n" + json.dumps(added).encode())
            except OSError as error:
                listener.note(
                    f"cannot note what was sent in {path}: {error.strerror}; "
                    "set XDG_STATE_HOME to a folder that can be written"
                )

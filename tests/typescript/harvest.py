"""A pytest plugin that writes down the records that each reader is fed, to the file `HARVEST`."""

import json
import os
from pathlib import Path

from turnstream.providers.formats import CALL_READERS

_fed = {}


def pytest_configure():
    for format, kind in CALL_READERS.items():

        def feed(reader, record, format=format, original=kind.feed):
            try:
                copy = json.loads(json.dumps(record, allow_nan=False))
            except (TypeError, ValueError, RecursionError):  # an SDK's object, which no wire carries
                copy = None
            _fed.setdefault(reader, (format, []))[1].append(copy)
            original(reader, record)

        kind.feed = feed


def pytest_unconfigure():
    found = {json.dumps(one) for one in _fed.values() if None not in one[1] and len(one[1]) < 500}
    Path(os.environ["HARVEST"]).write_text("\n".join(sorted(found)))

"""Checks real recordings of traces, each also split, shuffled and repeated: `check_traces.py FOLDER`.

The recordings are other projects' files, so they are not in this repository. Exits 1 on a wrong value.
"""

import json
import random
import sys
from io import BytesIO
from pathlib import Path

import msgspec

from turnstream.files.exports import SavedExports
from turnstream.model.events import ObservationEvent

# Calls, input and output.
RIGHT = {
    "nested-model-spans.json": (2, 4648, 129),  # agentevals-dev/agentevals
    "openinference-rag.json": (1, 629, 19),  # evilmartians/agent-prism
    "claude-code-traces.json": (2, 80377, 669),  # xorcise-ai/xorcise
    "laminar-no-root.json": (10, 187709, 4357),  # the same
}
ROUNDS = 50


def single_spans(document):
    """An export for each span."""
    for export in document if isinstance(document, list) else [document]:
        for resource in export.get("resourceSpans") or export["batches"]:
            for scope in resource.get("scopeSpans") or resource["instrumentationLibrarySpans"]:
                for span in scope["spans"]:
                    scopes = [scope | {"spans": [span]}]
                    yield {"resourceSpans": [{"resource": resource.get("resource"), "scopeSpans": scopes}]}


def read(*documents):
    exports = SavedExports()
    for document in documents:
        for line, problem in exports.add(BytesIO(json.dumps(document).encode())):
            sys.exit(f"line {line}: {problem.detail}")
    return list(exports.records())


def mixed(exports, chance):
    exports = exports + chance.choices(exports, k=len(exports))
    chance.shuffle(exports)
    parts = chance.randint(1, len(exports))
    return [exports[first::parts] for first in range(parts)]


def is_right(path):
    document = json.loads(path.read_bytes())
    records, exports = read(document), list(single_spans(document))
    calls = [record.observation for record in records if isinstance(record, ObservationEvent)]
    usages = [call.usage or call.usage_at_least for call in calls]
    found = len(calls), sum(one.input_tokens for one in usages), sum(one.output_tokens for one in usages)
    verdicts = {
        "right values": found == RIGHT[path.name],
        "same when mixed": all(read(*mixed(exports, random.Random(n))) == records for n in range(ROUNDS)),
        "no content": b"PRIVATE-CONTENT" not in msgspec.json.encode(records),
    }
    print(path.name, found, verdicts)
    return all(verdicts.values())


if __name__ == "__main__":
    results = [is_right(Path(sys.argv[1], name)) for name in RIGHT]
    sys.exit(0 if all(results) else 1)

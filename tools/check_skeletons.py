"""Checks that real replies read the same as skeletons: `python -m tools.check_skeletons FOLDER`.

The folder is that of `check_samples.py`. Each reply is tried in every format, so in its own too.
"""

import json
import sys
from pathlib import Path

from tests.typescript.skeletons import REQUESTS, differences, exchange, read_whole


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines() if line.strip()]


def main(folder):
    replies = [([one["body"]], False) for one in lines(folder / "provider-usage/usages.jsonl")]
    replies += [(lines(path), True) for path in sorted(folder.glob("provider-streams/*.jsonl"))]
    tried = [[exchange(format, *reply) for format in REQUESTS] for reply in replies]
    counted = sum(any(found.usage for one in some for found in read_whole(one)) for some in tried)
    found = differences([one for some in tried for one in some])
    for difference in found:
        print(*difference, sep="\n", end="\n\n")
    print(f"{len(replies)} replies, {counted} with counts; {len(found)} readings differ")
    return bool(found)


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))

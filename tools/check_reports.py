"""Checks `reconcile`'s readers against real reports of providers: `python tools/check_reports.py FOLDER`.

The folder holds public files that this project does not ship:

- `anthropic-console-tokens.csv` and `anthropic-console-cost.csv`, from petroslamb/eth-llm-poc
- `anthropic-console-cost-2.csv`, from nick-m-wight/livechat-ringcentral-sync
- `openai-usage-completions.json` and `openai-costs.json`: ten buckets each, from openai/openai-cookbook
- `openrouter-activity.csv`: eight rows, from parisneto/anticharon

Exits 1 if a total is wrong. Given a file in place of the folder, it prints what that says of each day.
"""

import argparse
import sys
from decimal import Decimal
from pathlib import Path

from turnstream.errors import TurnstreamError
from turnstream.model.times import to_datetime
from turnstream.reconcile.theirs import Amounts, read_days

TOTALS = {
    "anthropic-console-tokens.csv": {
        "input_tokens": 3_621_007,
        "cache_write_input_tokens": 302_527,
        "cache_read_input_tokens": 3_301_672,
        "output_tokens": 34_378,
    },
    "anthropic-console-cost.csv": {"usd": Decimal("4.39")},
    "anthropic-console-cost-2.csv": {"usd": Decimal("19.97")},
    "openai-usage-completions.json": {
        "input_tokens": 15_521_337,
        "cache_read_input_tokens": 153_984,
        "output_tokens": 294_851,
        "calls": 12_961,
    },
    "openai-costs.json": {"usd": Decimal("40.9064931478393069869")},
    "openrouter-activity.csv": {
        "usd": Decimal("0.026581"),
        "input_tokens": 510_655,
        "cache_read_input_tokens": 286_720,
        "output_tokens": 1857,
    },
}


def rows_of(path):
    for (_, day), kinds in sorted(read_days([path]).items()):
        reported = next(iter(kinds.values()))  # a file of several kinds says the same under each
        for model, amounts in reported.by_model.items():
            yield f"{to_datetime(day):%F} {model}", amounts


def check(path, expected):
    total = Amounts()
    for _, amounts in rows_of(path):
        total.add(amounts)
    found = {name: total.usd if name == "usd" else total.figures[name] for name in expected}
    print("ok" if found == expected else "FAILED", path.name, found)
    return found == expected


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("path", type=Path)
    path = parser.parse_args().path
    try:
        if path.is_dir():
            sys.exit(min([check(path / name, expected) for name, expected in TOTALS.items()]) is False)
        for about, amounts in sorted(rows_of(path), key=lambda row: row[0]):
            print(about, dict(amounts.figures), f"${amounts.usd.normalize():f}")
    except TurnstreamError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()

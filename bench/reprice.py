"""`turnstream reprice` over closed turns whose every line changes: from launch to exit, start-up included.

The turns have one or two lines, of three models. `dry` only shows the changes, `apply` writes them, and
`again` finds a revision for every turn and nothing left to change. `filtered` is a dry run with a period.
Memory is compared with that of a run over a fifth of the turns. The number of revisions is checked.
"""

import uuid

from msgspec.structs import replace

from bench import harness
from bench.checking import check_count
from bench.commands import SPEED, run
from bench.meter import MEMORY
from tests.support.events import outcome, priced
from tests.support.summaries import START, publish, summaries_of
from turnstream.model.revision import summary_id

CASES = {"dry": [], "filtered": ["--since", "2026-01-01"], "apply": ["--apply"], "again": ["--apply"]}
_MODELS = ("claude-sonnet-4-5", "claude-haiku-4-5", "claude-opus-4-5")
_BATCH = 30_000


def patterns():
    for number in range(300):
        job, models = str(number), _MODELS[number % 3 :][: 1 + (number % 3 == 0)]
        calls = [priced(job, model, 1000 + 37 * number, number, model=model) for model in models]
        events = [*calls, outcome(job, len(calls))]
        yield from summaries_of(one | {"occurred_at": START.isoformat()} for one in events)


def fill(app, turns):
    kinds = list(patterns())
    for first in range(0, turns, _BATCH):
        jobs = [(kinds[n % len(kinds)], str(uuid.uuid4())) for n in range(first, min(first + _BATCH, turns))]
        publish(app.settings, [replace(one, id=summary_id(job), runtime_job_id=job) for one, job in jobs])


def measure(bench):
    options, report = bench.options, bench.report
    (prices := bench.folder / "prices.toml").write_text("discount_percent.anthropic = 10")
    for size, turns in (("small", options.turns // 5), ("large", options.turns)):
        with bench.app(prices_file=prices) as app:
            fill(app, turns)
            for case in options.only:
                run(bench, f"{case}, {size}", ["reprice", *CASES[case]], app.environment, turns)
            writes = bool({"apply", "again"} & set(options.only))
            check_count("revisions", app.end_of(app.settings.revisions_topic), turns * writes)
    for case in options.only:
        report.target(f"{case}: turns a second", report.median(f"{case}, large", SPEED), "at least", 20_000)
        growth = report.ratio(f"{case}, large", f"{case}, small", MEMORY)
        report.target(f"{case}: {MEMORY}, large over small", growth, "under", 1.5)


if __name__ == "__main__":
    harness.main(__doc__, measure, list(CASES), turns=600_000)

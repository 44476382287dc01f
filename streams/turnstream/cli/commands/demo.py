import time
from collections.abc import Callable, Sequence
from typing import Any

from turnstream.cli import views
from turnstream.cli.output import complain, print_table
from turnstream.errors import TurnstreamError

_PATIENCE_SECONDS = 60


def command() -> None:
    """Start a local Kafka, Temporal and Redis, run a small agent against them, show its turns, and stop."""
    import asyncio

    from turnstream.cli.commands.trajectory import COLUMNS
    from turnstream.cli.decoded import DecodedTopic
    from turnstream.cli.local_run import running
    from turnstream.demo import samples
    from turnstream.relay.history import read_trajectory
    from turnstream.settings import PREFIX

    with running(ignored=(PREFIX,)) as run:
        complain("Running an agent on OpenAI's SDK, against a stand-in provider...")
        samples.play()
        output = DecodedTopic(run.settings, "turn-usage")
        rows = _all(
            len(samples.SCENES), "summaries", lambda: [row for some in output.batches() for row in some]
        )
        calls = _all(
            samples.TRACED_TOOL_CALLS,
            "tool calls",
            lambda: asyncio.run(read_trajectory(run.settings, samples.TRACE_ID)),
        )

    by_job = {row["usage"].runtime_job_id: row for row in rows}
    print()
    title = "One turn_usage a turn, from Kafka (? is null; ≥ is a lower bound)"
    columns = {name: read for name, read in views.SUMMARY.items() if not name.startswith(("time", "model"))}
    print_table([by_job[job] for job in samples.SCENES], columns, title)
    print()
    for job, scene in samples.SCENES.items():
        print(f"{job:<12}{scene.lesson}{_shares(by_job[job]['usage'].observed_by_model)}")
    print()
    print_table(calls, COLUMNS, "A trace's tool calls, from Temporal")
    print("\nNext: `turnstream dev` keeps the stack up for your own agent. See docs/tutorial.md.")


def _all(count: int, what: str, read: Callable[[], Sequence[Any]]) -> Sequence[Any]:
    give_up = time.monotonic() + _PATIENCE_SECONDS
    while len(found := read()) < count:
        if time.monotonic() > give_up:
            raise TurnstreamError(
                f"only {len(found)} of {count} {what} arrived; `turnstream dev` shows the logs"
            )
        time.sleep(0.2)
    return found


def _shares(by_model: Sequence[Any]) -> str:
    if len({entry.model for entry in by_model}) < 2:
        return ""
    return ",".join(f" {entry.model} {entry.usage.input_tokens:,} in" for entry in by_model) + "."

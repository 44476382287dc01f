"""The turns of `codex exec --json`, which prints only its thread's total so far."""

from collections import defaultdict

from msgspec.structs import astuple

from turnstream.files.logs.turns import LoggedTurn
from turnstream.files.memory import Memory
from turnstream.providers.agents import Counts, TurnKey, growth
from turnstream.providers.codex import usage_of


def with_shares(turns: list[LoggedTurn], memory: Memory) -> list[LoggedTurn]:
    """Gives each run what it added to its thread's total, unless a rollout has its calls."""
    if not any(turn.hides_calls for turn in turns):
        return turns
    threads_with_calls = {turn.session_id for turn in turns if turn.calls}
    turns = [turn for turn in turns if not (turn.hides_calls and turn.session_id in threads_with_calls)]
    by_thread: defaultdict[str, list[tuple[Counts, LoggedTurn]]] = defaultdict(list)
    for turn in turns:
        if turn.session_usage:
            by_thread[turn.session_id].append((astuple(turn.session_usage)[1:], turn))
    for thread, runs in by_thread.items():
        _share_out(thread, sorted(runs, key=lambda run: run[0][0] or 0), memory)
    return [turn for turn in turns if turn.reported_usage or not turn.session_usage]


def _share_out(thread: str, runs: list[tuple[Counts, LoggedTurn]], memory: Memory) -> None:
    """A run whose tokens are in the share of one that was sent earlier gets none."""
    before_each: dict[Counts, Counts | None] = {}
    latest: Counts | None = None
    while known := memory.get(f"run/{thread}/{len(before_each)}"):
        total = tuple(int(one) if one.isdigit() else None for one in known.split())
        before_each[total], latest = latest, total
    for total, turn in runs:
        if total not in before_each:
            if latest and not growth(total, latest):
                continue
            memory[f"run/{thread}/{len(before_each)}"] = " ".join(map(str, total))
            before_each[total], latest = latest, total
        if before := before_each[total]:
            turn.reported_usage = usage_of(growth(total, before) or total)
        else:
            # Nothing shows whether it was resumed, so this turn stands for the thread up to here. Under
            # one id, runs that are sent from several machines cannot count the same tokens twice.
            turn.job_id, turn.turn_id = TurnKey(thread, "exec").job_id, "exec"
            turn.reported_usage = usage_of(total)

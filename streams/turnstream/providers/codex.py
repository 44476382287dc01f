"""Notifications of the Codex app-server."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from msgspec import msgpack
from xxhash import xxh3_128_hexdigest

from turnstream.model.decoding import Unreadable
from turnstream.model.events import FailureCause, ModelUsage, Observation, Outcome, OutcomeStatus
from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.agents import AgentReader, Counts, Recent, Report, TurnKey, bound_on_calls, growth
from turnstream.providers.consistency import checked_usage
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, camel, count, fields, name

# In the order of `ModelUsage`.
_COUNTS = (
    "inputTokens",
    "outputTokens",
    "cachedInputTokens",
    "cacheWriteInputTokens",
    "reasoningOutputTokens",
)
_STATUSES: dict[str | None, OutcomeStatus] = {
    "completed": "completed",
    "interrupted": "cancelled",
    "failed": "failed",
}
# Codex's built-in providers that the price table knows by the same id.
PROVIDERS = ("openai", "azure")
_REPLY_MEMBERS = frozenset({"jsonrpc", "id", "result", "error"})


@dataclass(slots=True)
class _Turn:
    # Whether every notification since the turn's start has been read, and the totals only grew.
    whole: bool
    before: Counts | None = None
    latest: Counts | None = None
    was_rerouted: bool = False
    snapshots: set[str] = field(default_factory=set)


class Codex(AgentReader):
    def __init__(self, threads: Recent[str, tuple[Counts, str]] | None = None) -> None:
        """`threads` has each thread's latest total and snapshot id. Readers of later turns can share it."""
        self._threads = Recent() if threads is None else threads
        self._open = Recent[TurnKey, _Turn]()
        self._closed = Recent[TurnKey, None]()
        # By thread, a lone snapshot of a turn whose start was not seen: a resume may be replaying it.
        self._held = Recent[str, Report]()
        # Each thread's model and provider, which no notification of a turn repeats.
        self._models = Recent[str, tuple[str | None, str | None]]()

    @staticmethod
    def recognises(record: Fields) -> bool:
        return "method" in record or ("id" in record and _REPLY_MEMBERS.issuperset(record))

    def note_model(self, thread_id: str, model: str | None, provider: str | None = None) -> None:
        """With it, what the thread's turns report can be priced. Without `provider`, that stays as it was."""
        served_by = provider or self._models.get(thread_id, (None, None))[1]
        self._models[thread_id] = model, served_by

    def feed(self, message: object) -> Iterator[Report]:
        record = fields(message)
        method = name(record.get("method"))
        if method not in ("turn/started", "turn/completed", "thread/tokenUsage/updated"):
            self._look_for_model(method, record)
            return
        params = fields(record.get("params") or record.get("payload"))
        turn = fields(params.get("turn"))
        thread_id, turn_id = name(camel(params, "threadId")), name(camel(params, "turnId") or turn.get("id"))
        if thread_id is None or turn_id is None:
            raise Unreadable("params: expected the ids of a thread and a turn")
        key = TurnKey(thread_id, turn_id)
        if key in self._closed:
            return
        if method == "turn/started":
            if (held := self._held.get(thread_id)) and held[0] != key:
                del self._held[thread_id]
                self._open.pop(held[0], None)
            if key not in self._open:
                self._open[key] = _Turn(whole=True)
        elif method == "turn/completed":
            yield from self._release(thread_id)
            yield from self._end(key, turn)
        else:
            yield from self._snapshot(key, fields(camel(params, "tokenUsage")))

    def missed(self) -> None:
        for turn in self._open.values():
            turn.whole = False

    def finish(self) -> Iterator[Report]:
        while self._held:
            yield self._held.popitem(last=False)[1]

    def _look_for_model(self, method: str | None, record: Fields) -> None:
        if method is None:  # a reply, as to `thread/start` or `thread/resume`
            result = fields(record.get("result"))
            if (thread_id := name(fields(result.get("thread")).get("id"))) and result.get("model"):
                self.note_model(thread_id, name(result.get("model")), name(camel(result, "modelProvider")))
        elif method in ("turn/start", "model/rerouted"):
            params = fields(record.get("params") or record.get("payload"))
            thread_id, turn_id = name(camel(params, "threadId")), name(camel(params, "turnId"))
            if turn := self._open.get(TurnKey(thread_id or "", turn_id or "")):
                turn.was_rerouted = True
            elif thread_id and params.get("model"):
                self.note_model(thread_id, name(params.get("model")))

    def _release(self, thread_id: str) -> Iterator[Report]:
        if held := self._held.pop(thread_id, None):
            yield held

    def _snapshot(self, key: TurnKey, usage: Fields) -> Iterator[Report]:
        total, last = _counts(usage.get("total")), _counts(usage.get("last"))
        if total[0] is None or last[0] is None:
            raise Unreadable("params.tokenUsage: expected `total` and `last` with their counts")
        window = count(camel(usage, "modelContextWindow"))
        id = xxh3_128_hexdigest(msgpack.encode((total, last, window)))
        earlier, earlier_id = self._threads.get(key.session_id, (None, None))
        turn = self._open.get(key)
        if id == earlier_id or (turn and id in turn.snapshots):
            return
        self._threads[key.session_id] = total, id
        # A total that stood still holds nothing new, whatever `last` says.
        before = total if total == earlier else growth(total, last)
        unannounced = turn is None
        if turn is None:
            turn = self._open[key] = _Turn(
                whole=before is not None and (before == earlier or not any(before))
            )
        if turn.latest is None:
            turn.before = before
        if earlier is not None and growth(total, earlier) is None:
            turn.whole = False
        turn.latest = total
        if len(turn.snapshots) <= MAX_OBSERVATIONS:
            turn.snapshots.add(id)
        snapshot = Observation(
            id,
            scope="provider_snapshot",
            usage=usage_of(last, count(camel(fields(usage.get("last")), "totalTokens"))),
            context_limit_tokens=window,
            context_window_source="provider_reported" if window else None,
        )
        if self._held:
            yield from self._release(key.session_id)
        if unannounced:
            self._held[key.session_id] = key, snapshot
        else:
            yield key, snapshot

    def _end(self, key: TurnKey, ended: Fields) -> Iterator[Report]:
        turn = self._open.pop(key, None) or _Turn(whole=False)
        self._closed[key] = None
        outcome = Outcome(_STATUSES.get(name(ended.get("status")), "uncertain"))
        if turn.whole and turn.latest and turn.before and (used := growth(turn.latest, turn.before)):
            outcome.reported_usage = usage_of(used)
        if outcome.status == "failed":
            outcome.failure_cause = cause_of(camel(fields(ended.get("error")), "codexErrorInfo"))
        model, provider = self._models.get(key.session_id, (None, None))
        if model and outcome.reported_usage and not turn.was_rerouted:
            served_by = provider if provider in PROVIDERS else None
            if bound := bound_on_calls(key.turn_id, model, served_by, outcome.reported_usage):
                yield key, bound
        yield key, outcome


def cause_of(error_info: object) -> FailureCause:
    """Codex gives a word, or an object whose one key is the word."""
    info = getattr(error_info, "root", error_info)
    return cause_of_error(next(iter(info), None) if isinstance(info, dict) else info, default="other")


def _counts(breakdown: object) -> Counts:
    members = fields(breakdown)
    member = members.get if _COUNTS[0] in members else partial(camel, members)
    return tuple(map(count, map(member, _COUNTS)))


def usage_of(counts: Counts, total: int | None = None) -> ModelUsage | None:
    """After a compaction, `last` has an estimate as its total, and 0 for every part."""
    input, output, read, write, reasoning = counts
    return checked_usage(input, output, read, write, reasoning, total)

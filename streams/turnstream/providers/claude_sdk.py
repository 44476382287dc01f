"""Messages of the Claude Agent SDK, which are also what `claude --output-format stream-json` prints."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from msgspec.structs import replace

from turnstream.model.decoding import Unreadable
from turnstream.model.events import FailureCause, Observation, Outcome
from turnstream.model.limits import MAX_OBSERVATIONS
from turnstream.providers.agents import AgentReader, Recent, Report, TurnKey
from turnstream.providers.anthropic_usage import read_counts
from turnstream.providers.calls import Call
from turnstream.providers.claude_totals import (
    NOTHING_USED,
    Totals,
    Used,
    bounds,
    model_of,
    provider_of_message,
    share,
    totals_of,
)
from turnstream.providers.consistency import agreed
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, camel, fields, name

# The Python SDK's messages are dataclasses with no `type`.
_CLASSES = {
    "AssistantMessage": "assistant",
    "ResultMessage": "result",
    "SystemMessage": "system",
    "UserMessage": "user",
}


@dataclass
class _Turn:
    key: TurnKey
    seen: set[str] = field(default_factory=set)
    # By model, without output, which a message has only as a placeholder.
    used: dict[str, Used] = field(default_factory=dict)
    main_input: int = 0
    main_models: set[str | None] = field(default_factory=set)
    # A subagent's last reply may show only in its tool's result, which has no id. Its input tells it.
    subagent_inputs: set[int] = field(default_factory=set)
    returned_input: int = 0
    last_main: Observation | None = None
    cause: FailureCause | None = None


class ClaudeSdk(AgentReader):
    def __init__(self, totals: Recent[str, Totals] | None = None, *, is_fresh: bool = False) -> None:
        """`totals` has each session's latest `modelUsage`. Readers of later turns can share it.

        `is_fresh` says that no session was resumed or forked, so one that `totals` lacks starts at nothing.
        """
        self._totals = Recent() if totals is None else totals
        self._is_fresh = is_fresh
        self._open = Recent[str, _Turn]()
        self._results = Recent[str, None]()
        # Sessions whose turn has made a request again.
        self._retried = Recent[str | None, bool]()

    @staticmethod
    def recognises(record: Fields) -> bool:
        if "parentUuid" in record:  # a line of a transcript
            return False
        kind = name(record.get("type")) or ""
        named = kind.startswith("control_") or kind in ("assistant", "user", "system", "result", "keep_alive")
        return named or (bool(kind) and "session_id" in record)

    def feed(self, message: object) -> Iterator[Report]:
        record = fields(message)
        kind = record.get("type") or _CLASSES.get(type(message).__name__)
        if kind == "system" and record.get("subtype") == "api_retry":
            self._retried[name((fields(record.get("data")) or record).get("session_id"))] = True
        elif kind == "user" and (usage := fields(record.get("tool_use_result")).get("usage")):
            self._note_return(name(record.get("session_id")), fields(usage))
        if kind not in ("assistant", "result"):
            return
        session_id = name(record.get("session_id"))
        if session_id is None:
            raise Unreadable("session_id: expected an id, as in `--output-format stream-json`")
        yield from (self._assistant if kind == "assistant" else self._result)(session_id, record)

    def abandon(self) -> Iterator[Report]:
        """For turns whose result will never come: the bounds that their messages prove."""
        while self._open:
            session_id, turn = self._open.popitem()
            self._lose_totals(session_id)
            provider = provider_of_message(turn.key.turn_id)
            yield from ((turn.key, bound) for bound in bounds(turn.key.turn_id, turn.used, {}, provider))

    def _note_return(self, session_id: str | None, usage: Fields) -> None:
        # The Python SDK's message names no session.
        turn = self._open.get(session_id or next(reversed(self._open), ""))
        tokens = Used.of(read_counts(Call(), usage).usage).input
        if turn and tokens not in turn.subagent_inputs:
            turn.returned_input += tokens

    def _lose_totals(self, session_id: str) -> None:
        """Its next totals may include a turn that is over."""
        self._totals.pop(session_id, None)
        self._is_fresh = False

    def _assistant(self, session_id: str, record: Fields) -> Iterator[Report]:
        message = fields(record.get("message")) or record
        id = name(message.get("id") or record.get("message_id") or record.get("uuid"))
        if id is None:
            raise Unreadable("message.id: expected an id")
        turn = self._open[session_id] = self._open.get(session_id) or _Turn(TurnKey(session_id, id))
        is_main = record.get("parent_tool_use_id") is None
        if is_main:
            turn.cause = cause_of_error(record.get("error"), default="other") if record.get("error") else None
        model = name(message.get("model"))
        # A message comes once per content block. A synthetic one is the SDK's own word, not a call.
        if id in turn.seen or model == "<synthetic>":
            return
        if len(turn.seen) <= MAX_OBSERVATIONS:
            turn.seen.add(id)
        usage = fields(message.get("usage"))
        call = read_counts(Call(), usage, has_text=True)
        snapshot = Observation(
            id,
            scope="provider_snapshot",
            model=model,
            service_tier=name(usage.get("service_tier")),
            # Its output count is a placeholder.
            usage=call.usage and replace(call.usage, output_tokens=None, reasoning_output_tokens=None),
            cache_write_1h_input_tokens=call.cache_write_1h_input_tokens,
            auxiliary=not is_main,
        )
        used = Used.of(snapshot.usage, call.cache_write_1h_input_tokens)
        if model and len(turn.seen) <= MAX_OBSERVATIONS:
            turn.used[model] = turn.used.get(model, NOTHING_USED).plus(used)
        if is_main:
            turn.last_main = snapshot
            turn.main_input += used.input
            turn.main_models.add(model)
        elif len(turn.subagent_inputs) <= MAX_OBSERVATIONS:
            turn.subagent_inputs.add(used.input)
        yield turn.key, snapshot

    def _result(self, session_id: str, result: Fields) -> Iterator[Report]:
        uuid = name(result.get("uuid"))
        turn = self._open.pop(session_id, None)
        if turn is None and uuid in self._results:
            return
        if uuid:
            self._results[uuid] = None
        turn = turn or _Turn(TurnKey(session_id, uuid or "result"))
        model_usage = fields(camel(result, "modelUsage"))
        if last := turn.last_main:
            # Only the result knows the window. Under its own id, this cannot conflict with an earlier
            # reading of the same input that ended before the result.
            window = _window(model_usage, last.model)
            final = replace(
                last,
                id=name(f"{last.id}#result") or "#result",
                finish_reason=name(result.get("stop_reason")),
                context_limit_tokens=window,
                context_window_source="provider_reported" if window else None,
            )
            yield turn.key, final
        reported = read_counts(Call(), fields(result.get("usage")), has_text=bool(turn.seen)).usage
        outcome = Outcome("completed", reported_usage=reported)
        subtype = name(result.get("subtype")) or "success"
        if (name(result.get("terminal_reason")) or "").startswith("aborted"):
            outcome.status = "cancelled"
        elif subtype != "success":
            outcome.status, outcome.fault_code, outcome.failure_cause = "failed", subtype, turn.cause
        elif result.get("is_error"):
            clues = {"message": result.get("result"), "code": turn.cause}
            outcome.status = "failed"
            outcome.failure_cause = cause_of_error(
                clues, result.get("api_error_status"), turn.cause or "other"
            )
        for observation in self._bounds(turn, outcome, model_usage):
            yield turn.key, observation
        yield turn.key, outcome

    def _bounds(self, turn: _Turn, outcome: Outcome, model_usage: Fields) -> list[Observation]:
        session_id, turn_id = turn.key
        before = self._totals.get(session_id, {} if self._is_fresh else None)
        if totals := totals_of(model_usage):
            self._totals[session_id] = totals
        else:
            self._lose_totals(session_id)
        grown = share(totals, before, turn.used, turn.returned_input)
        certain = _certain(grown, turn, outcome, self._retried.pop(session_id, False))
        found = list(bounds(turn_id, certain, model_usage, provider_of_message(turn_id)))
        if found and not turn.used:
            found.append(Observation(TurnKey(turn_id, "#totals").job_id, scope="provider_snapshot"))
        return found


def _certain(grown: Totals | None, turn: _Turn, outcome: Outcome, was_retried: bool) -> Totals:
    """The SDK guesses the output of a stream that is cut, so that counts only if none can have been."""
    main = Used.of(outcome.reported_usage)  # the result's own usage leaves out subagents and side calls
    is_whole = outcome.status == "completed" and turn.main_input == main.input and not was_retried
    certain = {}
    for model, used in (turn.used if grown is None else grown).items():
        seen, output = turn.used.get(model, NOTHING_USED), 0
        if grown and is_whole and seen.input in (0, used.input, used.input - turn.returned_input):
            output = used.output
        elif turn.main_models == {model} and outcome.status != "cancelled":
            output = main.output
        hourly = max(used.hourly_cache_write, seen.hourly_cache_write)
        certain[model] = used._replace(output=output, hourly_cache_write=hourly)
    return certain


def _window(models: Fields, model: str | None) -> int | None:
    listed = (models.get(key) for key in models if model_of(key) == model)
    return agreed(*(fields(one).get("contextWindow") for one in listed)) or None

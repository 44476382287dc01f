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
from turnstream.providers.consistency import agreed
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import Fields, camel, fields, name

# The Python SDK's messages are dataclasses with no `type`.
_CLASSES = {"AssistantMessage": "assistant", "ResultMessage": "result"}


@dataclass
class _Turn:
    key: TurnKey
    seen: set[str] = field(default_factory=set)
    snapshots: int = 0
    last_main: Observation | None = None
    cause: FailureCause | None = None


class ClaudeSdk(AgentReader):
    def __init__(self) -> None:
        self._open = Recent[str, _Turn]()
        self._results = Recent[str, None]()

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
        if kind not in ("assistant", "result"):
            return
        session_id = name(record.get("session_id"))
        if session_id is None:
            raise Unreadable("session_id: expected an id, as in `--output-format stream-json`")
        yield from (self._assistant if kind == "assistant" else self._result)(session_id, record)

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
        turn.snapshots += 1
        snapshot = Observation(
            id,
            scope="provider_snapshot",
            sequence=turn.snapshots,
            model=model,
            service_tier=name(usage.get("service_tier")),
            # Its output count is a placeholder.
            usage=call.usage and replace(call.usage, output_tokens=None, reasoning_output_tokens=None),
            cache_write_1h_input_tokens=call.cache_write_1h_input_tokens,
            auxiliary=not is_main,
        )
        if is_main:
            turn.last_main = snapshot
        yield turn.key, snapshot

    def _result(self, session_id: str, result: Fields) -> Iterator[Report]:
        uuid = name(result.get("uuid"))
        turn = self._open.pop(session_id, None)
        if turn is None and uuid in self._results:
            return
        if uuid:
            self._results[uuid] = None
        turn = turn or _Turn(TurnKey(session_id, uuid or "result"))
        if last := turn.last_main:
            # Only the result knows the window. Under its own id, this cannot conflict with an earlier
            # reading of the same input that ended before the result.
            window = _window(fields(camel(result, "modelUsage")), last.model)
            turn.snapshots += 1
            final = replace(
                last,
                id=name(f"{last.id}#result") or "#result",
                sequence=turn.snapshots,
                finish_reason=name(result.get("stop_reason")),
                context_limit_tokens=window,
                context_window_source="provider_reported" if window else None,
            )
            yield turn.key, final
        reported = read_counts(Call(), fields(result.get("usage")), has_text=turn.snapshots > 0).usage
        outcome = Outcome("completed", turn.snapshots, reported_usage=reported)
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
        yield turn.key, outcome


def _window(models: Fields, model: str | None) -> int | None:
    """A model may be listed with a suffix, as in `large[1m]`, and then perhaps twice."""
    listed = (models.get(key) for key in models if str(key).partition("[")[0] == model)
    return agreed(*(fields(one).get("contextWindow") for one in listed)) or None

"""Codex's rollouts, and what `codex exec --json` prints."""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from turnstream.files.inputs import InputFile
from turnstream.files.logs.lines import LogReader
from turnstream.files.logs.turns import LoggedCall, LoggedTurn
from turnstream.model.decoding import Unreadable
from turnstream.model.events import OutcomeStatus
from turnstream.providers.agents import Counts, TurnKey, growth
from turnstream.providers.billing import add_units
from turnstream.providers.calls import Call
from turnstream.providers.codex import PROVIDERS, cause_of, usage_of
from turnstream.providers.fields import count, fields, name
from turnstream.providers.openai_tools import unit_of

_ROLLOUT_LINES = ("session_meta", "turn_context", "event_msg", "response_item", "compacted")
_EXEC_LINES = ("thread.started", "turn.started", "turn.completed", "turn.failed")
# In the order of `ModelUsage`.
_COUNTS = (
    "input_tokens",
    "output_tokens",
    "cached_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)
# Tools that newer versions run outside the model's response. The log does not show what they cost.
_PAID_EXTENSIONS = ("web.", "image_gen.")
# Fast mode may be on by default, and many rollouts, new ones too, never record their tier.
_HIDDEN_TIER = {"service_tier": "unknown"}
# A fork writes its parent's history at once, with the original times or with that of the fork.
_REPLAY_TIME = timedelta(seconds=1)
_only_content = re.compile(
    rb'\{(?:"\w++":(?:"[^"\\]*+"|\d++),)*+"payload":\{"type":"\w+_(?:output|end|begin|delta)"'
).match
_is_notification = re.compile(rb'"method"\s*:\s*"(?:thread|turn|item)/').search
_is_log_line = re.compile(rb'"type"\s*:\s*"(%b)"' % "|".join(_ROLLOUT_LINES + _EXEC_LINES).encode()).search
# What `codex exec` prints on standard error may stand before its first record.
_FIRST_LINES = 20


class _Tagged(Struct, gc=False):
    type: Any = None
    kind: Any = None


class _Payload(Struct, gc=False):
    type: Any = None
    id: Any = None
    forked_from_id: Any = None
    parent_thread_id: Any = None
    source: Any = None
    model_provider: Any = None
    model: Any = None
    service_tier: Any = None
    thread_settings: Any = None
    turn_id: Any = None
    role: Any = None
    action: _Tagged | str | None = None
    item: _Tagged | str | None = None
    usage: Any = None
    response_id: Any = None
    compaction_response_id: Any = None
    info: Any = None
    error: Any = None
    codex_error_info: Any = None


class _Line(Struct, gc=False):
    type: str | None = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    payload: _Payload | None = None
    thread_id: Any = None
    usage: Any = None


class CodexLog(LogReader[_Line]):
    FORMAT = "codex"
    KINDS = _ROLLOUT_LINES + _EXEC_LINES
    MARK = b'"total_token_usage"'
    DECODER = msgspec.json.Decoder(_Line, float_hook=str)

    def __init__(self, file: InputFile, now_millis: int) -> None:
        super().__init__(file, now_millis)
        self._thread: str | None = None
        # The oldest thread that this one was forked from, or itself.
        self._root: str | None = None
        self._parent: str | None = None
        self._is_fork = self._copies_history = False
        self._provider: str | None = None
        self._model: str | None = None
        self._tier: str | None = None
        self._knows_tier = False
        self._total: Counts | None = None
        self._totals_seen: set[Counts] = set()
        self._turn: LoggedTurn | None = None
        # Whether the log marks this turn's start and end. Old versions do not.
        self._is_marked = False
        self._replayed_job: str | None = None
        self._is_replaying = False
        # What the model has written since its last count: anything at all, and the billed tools among it.
        self._has_uncounted = False
        self._units: list[str] = []
        # Newer versions also give each response a line. This is the latest, until the total includes it.
        self._response: _Payload | None = None
        self._compaction: Counts | None = None
        self._turn_ids: set[str | None] = {None}

    def _can_skip(self, line: bytes) -> bool:
        return _only_content(line) is not None

    def _missed(self) -> None:
        if self._turn:
            self._turn.is_whole = False

    def _take(self, line: _Line) -> None:
        kind, payload, at = line.type, line.payload, line.timestamp
        if payload is None:
            if kind in _EXEC_LINES:
                self._take_exec(line)
            elif line.usage:
                raise Unreadable("type: expected turn.completed on a line with `usage`")
        elif kind == "session_meta":
            self._take_session(payload, at)
        elif self._thread is None:
            if payload.info and not self._recognised:
                self._recognised = True
                raise Unreadable("record: expected a session_meta line before the first counts")
        elif kind == "event_msg":
            self._take_event(payload, at)
        elif kind == "response_item":
            item = name(payload.type) or ""
            self._has_uncounted |= (
                payload.role == "assistant" or item == "reasoning" or item.endswith("_call")
            )
            if unit := unit_of({"type": item, "action": payload.action}):
                self._units.append(unit)
        elif kind == "turn_context":
            self._model, self._tier = name(payload.model), name(payload.service_tier) or self._tier
            self._knows_tier |= self._tier is not None
        elif kind == "token_usage_record":
            self._response = payload
        elif kind == "compacted":
            self._take_compaction(payload, at)
        elif payload.info or (payload.model and payload.turn_id):
            raise Unreadable(
                "type: expected event_msg or turn_context on a line with counts or a turn's model"
            )

    def _take_compaction(self, marker: _Payload, at: datetime | None) -> None:
        """The running total leaves its call out, and only newer versions record that call at all."""
        self._missed()
        response, self._response = self._response, None
        id = name(marker.compaction_response_id)
        if self._turn and response and id and id == response.response_id and not self._is_inherited(at):
            self._compaction = _counts(response.usage)
            call = self._call(name(response.model) or self._model)
            call.usage = usage_of(self._compaction, count(fields(response.usage).get("total_tokens")))
            self._turn.calls.append(LoggedCall(id, call, at))

    def _take_session(self, meta: _Payload, at: datetime | None) -> None:
        if not (id := name(meta.id)):
            return
        self._recognised = True
        if self._thread is None:
            spawn = fields(fields(fields(meta.source).get("subagent")).get("thread_spawn"))
            self._thread, self._parent = id, name(spawn.get("parent_thread_id") or meta.parent_thread_id)
            self._root = name(meta.forked_from_id) or self._parent or id
            self._log.opened_at, self._copies_history = at, bool(meta.forked_from_id)
            self._provider = meta.model_provider if meta.model_provider in PROVIDERS else None
        elif id != self._thread:
            self._root = id
        self._is_fork = self._root != self._thread

    def _take_event(self, event: _Payload, at: datetime | None) -> None:
        match event.type:
            case "token_count" if event.info:
                self._take_counts(fields(event.info), at)
            case "task_started" | "turn_started":
                self._end("uncertain")
                self._begin(name(event.turn_id), at, is_marked=True)
            case "user_message" if not self._is_marked:
                self._end("completed")
                self._begin(None, at, is_marked=False)
            case "task_complete" | "turn_complete":
                if event.error:
                    self._fail(fields(event.error).get("codex_error_info"))
                self._end("completed", at)
            case "turn_aborted":
                self._end("cancelled", at)
            case "error":
                self._fail(event.codex_error_info)
            case "context_compacted" | "entered_review_mode":
                self._missed()
            case "thread_settings_applied":
                self._tier = name(fields(event.thread_settings).get("service_tier"))
                self._knows_tier = True
            case "item_completed":
                if (name(fields(event.item).get("kind")) or "").startswith(_PAID_EXTENSIONS):
                    self._units.append("other_tool_calls")
            case _ if "total_token_usage" in fields(event.info):
                raise Unreadable("payload.type: expected token_count on an event with counts")

    def _begin(self, turn_id: str | None, at: datetime | None, is_marked: bool) -> None:
        assert self._thread
        self._is_marked, self._has_uncounted, self._units = is_marked, False, []
        # A fork replays its parent's turns, whose ids are older than its own.
        is_dated = turn_id is not None and _is_dated(turn_id) and _is_dated(self._thread)
        self._is_replaying = self._is_fork and is_dated and str(turn_id) < self._thread
        if self._is_replaying:
            self._replayed_job = TurnKey(self._parent or "", str(turn_id)).job_id
            return
        if turn_id in self._turn_ids:  # some versions number their turns, and start again on a resume
            turn_id = None
        self._turn_ids.add(turn_id)
        key = TurnKey(self._thread, turn_id or f"turn-{len(self._log.turns) + 1}")
        turn = self._turn = LoggedTurn(
            key.job_id, *key, at, is_whole=is_marked, parent_session_id=self._parent
        )
        if self._is_fork and not is_dated:  # it may be a replay, which only the parent's log would show
            turn.is_whole = False
        if self._parent and not any(one.calls for one in self._log.turns):
            turn.parent_job_id = self._replayed_job
        self._log.turns.append(turn)

    def _take_counts(self, info: Any, at: datetime | None) -> None:
        """A call shows as a step in the thread's running total."""
        stated = fields(info.get("last_token_usage"))
        total, last = _counts(info.get("total_token_usage")), _counts(stated)
        before, self._total = self._total, total
        if total == before or self._is_replaying or self._is_inherited(at):
            return
        if self._turn is None:
            self._begin(None, at, is_marked=False)
        turn = self._turn
        assert turn
        self._response = None
        # A fork may begin with its parent's total, which after one call looks like a first step.
        may_be_inherited = self._copies_history and before is None and not self._has_uncounted
        starts_anew = total == last and not turn.calls and not may_be_inherited
        if not (starts_anew or (before and growth(total, before) == last)):
            turn.is_whole = False
            # A new turn first repeats the latest count, which may have come from another log.
            if total in self._totals_seen or (before is None and not self._has_uncounted):
                return
        self._totals_seen.add(total)
        if not last[0] or last == self._compaction:
            turn.is_whole = False
            return
        call = self._call(self._model)
        call.usage = usage_of(last, count(stated.get("total_tokens")))
        for unit in self._units:
            add_units(call, unit, 1)
        call.multi_pass = bool(self._units)
        self._has_uncounted, self._units = False, []
        # Where ids cannot show a replay, it shows as the same step in the same family of threads.
        scope = turn.turn_id if _is_dated(turn.turn_id) else self._root
        id = TurnKey(str(scope), f"{total[0]}-{total[1]}").job_id
        turn.calls.append(LoggedCall(id, call, at, count(info.get("model_context_window"))))

    def _call(self, model: str | None) -> Call:
        context = None if self._knows_tier else _HIDDEN_TIER
        return Call(None, model, self._tier, provider=self._provider, price_context=context)

    def _is_inherited(self, at: datetime | None) -> bool:
        """Whether a fork's count is its parent's, where no turn's id shows it."""
        if not self._is_fork or (self._turn and _is_dated(self._turn.turn_id)):
            return False
        opened = self._log.opened_at
        return bool(at and opened and at - opened < _REPLAY_TIME)

    def _finish(self) -> None:
        self._log.turns = [
            one for one in self._log.turns if one.calls or one.hides_calls or _is_dated(one.turn_id)
        ]

    def _fail(self, info: object) -> None:
        if self._turn:
            self._turn.failure_cause = cause_of(info)

    def _end(self, status: OutcomeStatus, at: datetime | None = None) -> None:
        if turn := self._turn:
            turn.status = "failed" if turn.failure_cause and status != "cancelled" else status
            turn.ended_at = at or (turn.calls[-1].at if turn.calls else turn.started_at)
            turn.is_whole &= turn.status == "completed" and bool(turn.calls) and not self._has_uncounted
        self._turn, self._is_marked = None, False

    def _take_exec(self, line: _Line) -> None:
        """It shows no call, only the thread's total at each turn's end."""
        if line.type == "thread.started":
            self._thread, self._total = name(line.thread_id), None
            self._recognised |= self._thread is not None
        elif self._thread and line.type != "turn.started":
            total = _counts(line.usage)
            has_failed = line.type == "turn.failed"
            # The log gives a turn no id, but no two turns of a thread end at the same total.
            key = TurnKey(self._thread, "exec-failed" if has_failed else f"exec-{total[0]}-{total[1]}")
            status: OutcomeStatus = "failed" if has_failed else "completed"
            usage = usage_of(total) if total[0] else None
            self._log.turns.append(
                LoggedTurn(key.job_id, *key, None, status=status, session_usage=usage, hides_calls=True)
            )


def first_lines(
    lines: Iterator[tuple[int, bytes]],
) -> tuple[list[tuple[int, bytes]], Literal["log", "app-server"] | None]:
    """As many as it takes to tell a log from the app-server's notifications, and which of them it is."""
    head = []
    for number, line in islice(lines, _FIRST_LINES):
        head.append((number, line))
        if _is_notification(line):
            return head, "app-server"
        if _is_log_line(line):
            return head, "log"
    return head, None


def _counts(usage: object) -> Counts:
    return tuple(map(count, map(fields(usage).get, _COUNTS)))


def _is_dated(id: str) -> bool:
    """Whether it is a UUID of version 7. Those sort by the time at which they were made."""
    return len(id) == 36 and id[14] == "7"

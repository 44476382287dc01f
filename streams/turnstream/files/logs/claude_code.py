"""Claude Code's transcripts. They leave out its side calls, so their turns have only lower bounds."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import replace

from turnstream.files.inputs import InputFile
from turnstream.files.logs.lines import LogReader
from turnstream.files.logs.turns import LoggedCall, LoggedTurn
from turnstream.model.decoding import Unreadable
from turnstream.model.events import FailureCause, OutcomeStatus
from turnstream.providers.agents import TurnKey
from turnstream.providers.anthropic_usage import note_refusal, read_usage
from turnstream.providers.calls import Call
from turnstream.providers.claude_totals import provider_of_message, region_of_message
from turnstream.providers.failures import cause_of_error
from turnstream.providers.fields import name
from turnstream.recording.repeats import are_distinct

# After this long in silence, a reply is not being written, and an answered prompt will get no more.
_QUIET = timedelta(minutes=30)
_GOES_ON = ("tool_use", "pause_turn", "compaction")
_INTERRUPTED = b'"[Request interrupted by user'
_SIDE_LINES = ("summary", "file-history-snapshot")
# Only plain values come before the member that gives such a line away, so that member is the line's own.
_only_content = re.compile(
    rb'\{(?:"\w++":(?:"[^"\\]*+"|null|true|false),)*+'
    rb'"(?:attachment|data|snapshot|message":\{"role":"user","content":\[\{"tool_use_id)"'
).match
_is_tool_result = re.compile(rb'"type"\s*:\s*"tool_result"').search
_is_text = re.compile(rb'\[\s*\{\s*"type"\s*:\s*"text"').match
_NULL = Raw(b"null")
_AGENT_RESULT = b'"totalDurationMs"'


class _Message(Struct, gc=False):
    id: str | None = None
    model: str | None = None
    stop_reason: str | None = None
    stop_details: Any = None
    usage: Raw = _NULL
    content: Raw = _NULL


class _Origin(Struct, rename="camel", gc=False):
    session_id: str | None = None


class _AgentResult(Struct, rename="camel", gc=False):
    agent_id: str
    status: str


class _Line(Struct, rename="camel", gc=False):
    type: str | None = None
    subtype: str | None = None
    session_id: str | None = None
    forked_from: _Origin | None = None
    prompt_id: str | None = None
    agent_id: str | None = None
    is_sidechain: bool | None = None
    is_meta: bool | None = None
    is_compact_summary: bool | None = None
    is_api_error_message: bool | None = None
    error: Any = None
    api_error_status: Any = None
    timestamp: Annotated[datetime, Meta(tz=True)] | None = None
    message: _Message | None = None
    tool_use_result: Raw = Raw()
    data: Raw = Raw()


class _Progress(Struct, rename="camel", gc=False):
    """Old versions repeat in a parent's log each of a subagent's replies that calls a tool."""

    type: Literal["agent_progress"]
    message: _Line
    agent_id: str | None = None


class _Thread(Struct):
    """The main conversation, or one subagent's."""

    is_subagent: bool
    prompt_id: str | None = None
    prompted_at: datetime | None = None
    turn: LoggedTurn | None = None
    # How the turn has ended, if nothing more comes.
    ending: OutcomeStatus | None = None
    cause: FailureCause | None = None
    last_at: datetime | None = None
    # The call that is being written, and its latest line. Only the last line's counts are read.
    latest: tuple[LoggedCall, _Message] | None = None


_decode_usage = msgspec.json.Decoder(dict, float_hook=str).decode
_decode_progress = msgspec.json.Decoder(_Progress).decode
_decode_agent_result = msgspec.json.Decoder(_AgentResult).decode


class Transcript(LogReader[_Line]):
    FORMAT = "claude-code"
    KINDS = ("user", "assistant")
    MARK = b'"sessionId"'
    DECODER = msgspec.json.Decoder(_Line)

    def __init__(self, file: InputFile, now_millis: int) -> None:
        super().__init__(file, now_millis)
        self._main = _Thread(is_subagent=False)
        self._subagents: dict[str | None, _Thread] = {}
        self._calls: dict[str, LoggedCall] = {}
        self._prompt_mark = b'"isSidechain":true'
        self._echoes: Transcript | None = None

    def _can_skip(self, line: bytes) -> bool:
        if not (found := _only_content(line)):
            return False
        head = found[0]
        if head.endswith(b'"data"') and line.find(b'"assistant"', len(head), len(head) + 400) >= 0:
            return False
        has_new_prompt = b'"promptId"' in head and self._prompt_mark not in head
        return not has_new_prompt and line.find(_AGENT_RESULT, -2000) < 0

    def _take(self, line: _Line) -> None:
        kind, message = line.type, line.message
        if not (kind and line.session_id):
            self._recognised |= kind in _SIDE_LINES
            if message and message.usage != _NULL:
                raise Unreadable("record: expected a reply to have `type` and `sessionId`")
            return
        if self._log.opened_at is None:
            self._recognised, self._log.opened_at = True, line.timestamp
        thread = self._main
        if line.is_sidechain:
            thread = self._subagents.get(line.agent_id) or self._subagents.setdefault(
                line.agent_id, _Thread(True)
            )
        if kind == "assistant" and message:
            self._reply(thread, line, message)
        elif kind == "user" and message:
            self._user(thread, line, message)
        elif message and (message.usage != _NULL or line.prompt_id):
            raise Unreadable("type: expected user or assistant on a line with a message")
        elif line.subtype == "turn_duration":
            self._end(thread, thread.ending or "completed", line.timestamp)
        elif kind == "progress" and line.data:
            self._echo(line)

    def _echo(self, line: _Line) -> None:
        try:
            progress = _decode_progress(line.data)
        except (msgspec.ValidationError, UnicodeDecodeError):  # the progress of something else
            return
        if (reply := progress.message).type == "assistant":
            reply.session_id, reply.forked_from = line.session_id, line.forked_from
            reply.is_sidechain, reply.agent_id = True, progress.agent_id
            reply.timestamp = reply.timestamp or line.timestamp
            self._echoes = self._echoes or Transcript(self._file, self._now_millis)
            self._echoes._take(reply)

    def _user(self, thread: _Thread, line: _Line, message: _Message) -> None:
        head = bytes(memoryview(message.content)[:200])
        is_result = bool(line.tool_use_result) or _is_tool_result(head) is not None
        if not is_result and _INTERRUPTED in head[:60]:
            self._end(thread, thread.ending or "cancelled", line.timestamp)
            return
        if line.tool_use_result:
            self._note_return(line)
        # A subagent's lines bear the id of whichever prompt its parent is at.
        if line.prompt_id and not thread.is_subagent:
            if line.prompt_id == thread.prompt_id:
                return
            self._prompt_mark = msgspec.json.encode(line.prompt_id)
        elif is_result or line.is_meta or line.is_compact_summary:
            return
        self._end(thread, thread.ending or "uncertain")
        thread.prompt_id, thread.prompted_at = line.prompt_id, line.timestamp

    def _note_return(self, line: _Line) -> None:
        if line.timestamp and _AGENT_RESULT in bytes(memoryview(line.tool_use_result)[-2000:]):
            with suppress(msgspec.ValidationError, UnicodeDecodeError):
                if (result := _decode_agent_result(line.tool_use_result)).status == "completed":
                    self._log.returned_agents[result.agent_id] = line.timestamp

    def _reply(self, thread: _Thread, line: _Line, message: _Message) -> None:
        at = line.timestamp
        if line.is_api_error_message or message.model == "<synthetic>":  # Claude Code's own words
            if line.is_api_error_message:
                thread.ending, thread.last_at = "failed", at
                thread.cause = cause_of_error(line.error, line.api_error_status, default="other")
            return
        latest = thread.latest
        if (
            latest
            and latest[0].id == message.id
            and latest[1].stop_reason
            and latest[1].usage != message.usage
        ):
            self._settle(thread)  # so that it can be compared, below
        if thread.latest and thread.latest[0].id == message.id:
            logged = thread.latest[0]
        elif not (id := name(message.id)):
            if message.usage != _NULL:
                raise Unreadable("message.id: expected an id")
            return
        elif (known := self._calls.get(id)) and not _is_another(known.call, id, message):
            if message.stop_reason or not known.call.finish_reason:
                known.call = _call_of(id, message)
            return
        else:
            self._settle(thread)
            if thread.ending and at and thread.last_at and at - thread.last_at > _QUIET:
                self._end(thread, thread.ending)
            logged = self._calls[id] = LoggedCall(id, _UNREAD, at)
            (thread.turn or self._begin(thread, line, id)).calls.append(logged)
        if message.stop_reason or not (thread.latest and thread.latest[1].stop_reason):
            thread.latest = logged, message
        # Old versions write no reason to stop, but a reply that goes on ends in a tool call.
        answers = message.stop_reason not in _GOES_ON if message.stop_reason else _is_text(message.content)
        thread.ending, thread.cause, thread.last_at = "completed" if answers else None, None, at

    def _begin(self, thread: _Thread, line: _Line, first_id: str) -> LoggedTurn:
        """The first reply names the job: of all ids, only the provider's are the same in every copy."""
        session_id = name(line.forked_from.session_id if line.forked_from else None) or name(line.session_id)
        turn_id = name(line.agent_id if thread.is_subagent else thread.prompt_id) or first_id
        turn = LoggedTurn(first_id, session_id or first_id, turn_id, thread.prompted_at or line.timestamp)
        if thread.is_subagent:
            turn.parent_session_id = turn.session_id
            turn.job_id = TurnKey(turn_id, first_id).job_id  # it may begin with a copy of its parent's reply
        thread.turn, thread.prompted_at = turn, None
        self._log.turns.append(turn)
        return turn

    def _settle(self, thread: _Thread) -> None:
        if thread.latest:
            logged, message = thread.latest
            logged.call, thread.latest = _call_of(logged.id, message), None

    def _end(self, thread: _Thread, status: OutcomeStatus, at: datetime | None = None) -> None:
        self._settle(thread)
        if turn := thread.turn:
            turn.status, turn.failure_cause, turn.ended_at = status, thread.cause, at or thread.last_at
        thread.turn = thread.ending = thread.cause = None

    def _finish(self) -> None:
        if self._echoes:
            self._echoes._finish()
            for echo in self._echoes._log.turns:
                echo.is_echo = True
                self._log.turns.append(echo)
        modified = self._file.modified_millis
        is_quiet = modified is not None and self._now_millis - modified > _QUIET / timedelta(milliseconds=1)
        for thread in (self._main, *self._subagents.values()):
            self._settle(thread)
            if not (turn := thread.turn):
                continue
            if thread.ending and is_quiet:
                self._end(thread, thread.ending)
            else:
                turn.last_call_is_open = not (is_quiet or turn.calls[-1].call.finish_reason)
                turn.pending_status, turn.failure_cause, turn.ended_at = (
                    thread.ending,
                    thread.cause,
                    thread.last_at,
                )


_UNREAD = Call()


def _is_another(known: Call, id: str, message: _Message) -> bool:
    """Some relays give every reply the same id."""
    return bool(known.finish_reason) and are_distinct(known, _call_of(id, message))


def _call_of(id: str, message: _Message) -> Call:
    call = Call(id, name(message.model), None, name(message.stop_reason))
    try:
        usage = _decode_usage(message.usage)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return call
    read_usage(call, usage, has_text=message.stop_reason != "refusal")
    if message.stop_reason == "refusal":
        note_refusal(
            call,
            {"stop_reason": "refusal"}
            | ({"stop_details": message.stop_details} if message.stop_details else {}),
        )
    if call.usage and not call.finish_reason:  # written while the output was still growing
        call.usage_at_least = call.usage
        call.usage = replace(call.usage, output_tokens=None, reasoning_output_tokens=None)
    call.provider = provider_of_message(id)
    if region := region_of_message(call.provider):
        call.price_context = region | (call.price_context or {})
    return call

"""A new turn's ids and labels: its caller's, its parent's, or made up."""

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

from turnstream.client.turns import arguments, carriers, current
from turnstream.client.turns.arguments import identifier, optional, whole_number
from turnstream.client.turns.limits import Allowance
from turnstream.client.turns.state import EmitterState
from turnstream.client.turns.turn import Turn
from turnstream.client.turns.writer import RecordingError, TurnWriter


def open_turn(
    state: EmitterState,
    *,
    session_id: object = None,
    turn_id: object = None,
    runtime_job_id: object = None,
    generation: object = 0,
    labels: object = None,
    trace_id: object = None,
    parent_job_id: object = None,
    carrier: object = None,
    max_calls: object = None,
    max_tokens: object = None,
) -> Turn:
    complain = partial(_complain, state)
    session = identifier("session_id", session_id, complain)
    parent, inherited = _around(state, session) if session or session_id is None else (None, {})
    if carrier is not None and (carried := _carried(carrier, complain)):
        inherited = carried
        if parent and parent.job_ids[0] != carried["runtime_job_id"]:
            parent = None
    if session_id is None and not inherited:
        state.sender.losses.warn("makes up a session for a turn: only a child can leave out session_id")
    made_up = os.urandom(32).hex()  # two ids for one system call
    job_id = identifier("runtime_job_id", runtime_job_id, complain) or made_up[:32]
    trace = identifier("trace_id", trace_id, complain) or inherited.get("trace_id")
    envelope = {
        "runtime_job_id": job_id,
        "session_id": session or inherited.get("session_id") or job_id,
        "turn_id": identifier("turn_id", turn_id, complain) or job_id,
        "generation": optional("generation", generation, whole_number, complain) or 0,
        "trace_id": trace or arguments.current_trace_id() or made_up[32:],
        "parent_job_id": identifier("parent_job_id", parent_job_id, complain)
        or inherited.get("runtime_job_id"),
        "labels": arguments.labels(labels, inherited.get("labels"), complain)
        if labels is not None or inherited
        else None,
    }
    allowance = outer = parent.allowance if parent else None
    if outer or max_calls is not None or max_tokens is not None:
        allowance = Allowance(
            optional("max_calls", max_calls, whole_number, complain),
            optional("max_tokens", max_tokens, whole_number, complain),
            outer,
        )
    writer = TurnWriter(state, envelope, parent, allowance)
    if state.captures:
        current.note_made(writer)
    return Turn(writer)


def _around(state: EmitterState, session: str | None) -> tuple[TurnWriter | None, Mapping[str, Any]]:
    """The open turn of that session that the running code works for, if it is in this process; its ids."""
    binding = current.innermost()
    while binding:
        writer = binding.writer
        if writer and writer.state is state and session in (None, writer.envelope["session_id"]):
            return (None, {}) if writer.recorder.ended else (writer, writer.envelope)
        if (remote := binding.remote_parent) and session in (None, remote["session_id"]):
            return None, _checked(remote, partial(_complain, state))
        binding = binding.outer
    return None, {}


def _carried(carrier: object, complain: arguments.Complain) -> Mapping[str, Any]:
    if parent := carriers.parent_in(carrier):
        return _checked(parent, complain)
    complain("parent: expected what `turn.carrier()` returns")
    return {}


def _checked(parent: Mapping[str, Any], complain: arguments.Complain) -> Mapping[str, Any]:
    """What came from another process must fit an event, like any argument."""
    ids = {key: identifier("parent", value, complain) for key, value in parent.items() if key != "labels"}
    return ids | {"labels": arguments.labels(parent["labels"], None, complain)}


def _complain(state: EmitterState, problem: str) -> None:
    if state.ack_seconds:
        raise RecordingError(f"cannot start a turn: {problem}")
    state.sender.losses.warn(f"ignores part of a turn: {problem}")

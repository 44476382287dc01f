import contextvars
import json

import pytest

from tests.support.recorded import Recorded
from tests.unit.client.wire import ask
from turnstream import RecordingError, current_turn
from turnstream.client.following.handover import Handover

LABELS = {"customer": 'Zoë "&" Søn\r\n', "plan": ""}


@pytest.fixture
def parent(emitter):
    with emitter.turn(session_id="s", labels=LABELS) as parent:
        pass
    return parent


def test_a_child_opens_from_text_that_fits_a_header(emitter, parent):
    carrier = json.loads(json.dumps(parent.carrier())) | {"progressToken": 3}
    with emitter.turn(parent=carrier, labels={"tool": "search"}) as child:
        ask()
    summary = emitter.summary(child)
    assert (summary.parent_job_id, summary.session_id, summary.trace_id) == (
        parent.runtime_job_id,
        "s",
        parent.trace_id,
    )
    assert summary.labels == LABELS | {"tool": "search"}
    assert all(text.isascii() and text.isprintable() for text in parent.carrier().values())


@pytest.mark.parametrize(
    "change",
    [{"turnstream-labels": "[" * 9999}, {"turnstream-session-id": 3}, {"turnstream-parent-job-id": ""}],
)
def test_what_is_no_carrier_warns_or_when_strict_raises(emitter, parent, change):
    with emitter.turn(session_id="own", parent=parent.carrier() | change) as turn:
        ask()
    assert (emitter.summary(turn).parent_job_id, emitter.totals(turn)) == (None, (1, 100, 10))
    assert "turn.carrier()" in emitter.warnings[0]
    with Recorded(strict=True) as strict, pytest.raises(RecordingError):
        strict.turn(parent="text")


def test_a_handed_job_opens_its_turn_only_if_it_needs_one(emitter, parent):
    with Handover(parent.carrier()):
        pass
    assert len(emitter.events()) == 1
    with pytest.raises(KeyError), Handover(parent.carrier()):
        ask()
        child = current_turn()
        contextvars.copy_context().run(ask)
        raise KeyError
    summary = emitter.summary(child)
    assert (summary.parent_job_id, summary.labels, summary.status) == (
        parent.runtime_job_id,
        LABELS,
        "failed",
    )
    assert (emitter.totals(child), current_turn()) == ((2, 200, 20), None)


def test_a_handed_job_that_opens_a_turn_itself_counts_its_calls_once(emitter, parent):
    with Handover(parent.carrier()), emitter.turn() as own:
        ask()
    assert (emitter.summary(own).parent_job_id, len(emitter.events())) == (parent.runtime_job_id, 3)

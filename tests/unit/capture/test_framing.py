import json
import tracemalloc
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stand_in.wire import aws_frame
from turnstream.providers.http import framing
from turnstream.providers.http.framing import AwsEvents, ServerSentEvents, WholeJson

RECORDS = [{"text": "é\n\n😀 data: x"}, {"usage": {"n": 1}}]
cuts = st.lists(st.integers(0, 400))


def read(kind, body, at=(), needs=bool):
    frames, edges = kind(needs), [0, *sorted(at), len(body)]
    pieces = [body[start:end] for start, end in pairwise(edges) if body[start:end]]
    return [record for piece in pieces for record in frames.feed(piece)] + frames.end()


@given(cuts, st.sampled_from(["\n", "\r\n", "\r"]), st.sampled_from(["data: ", "data:"]), st.booleans())
def test_events_are_the_same_however_they_are_split_and_spelt(at, newline, field, on_many_lines):
    lines = ["\ufeff: keep-alive", ""]
    for record in RECORDS:
        text = json.dumps(record, ensure_ascii=False, indent=1 if on_many_lines else None)
        lines += ["event: one", *(field + line for line in text.split("\n")), "id: 1", ""]
    body = newline.join([*lines, f"{field}[DONE]", "", ""]).encode()
    assert read(ServerSentEvents, body, at) == RECORDS


def test_a_last_event_needs_no_blank_line_but_must_be_whole():
    assert read(ServerSentEvents, b'data: {"a":1}\n\ndata: {"b":2}') == [{"a": 1}, {"b": 2}]
    assert read(ServerSentEvents, b'data: {"a":1}\n\ndata: {"b":2') == [{"a": 1}]


def test_what_is_not_needed_is_not_parsed():
    assert read(ServerSentEvents, b"data: {broken\n\n", needs=lambda data: False) == []


def test_what_the_sdks_can_parse_is_parsed():
    body = b'data: {"text":"\\ud83d","logprob":-Infinity,"n":3}\n\n'
    assert read(ServerSentEvents, body)[0]["n"] == 3


@given(cuts)
def test_aws_events_are_the_same_however_they_are_split(at):
    events = [{"contentBlockDelta": RECORDS[0]}, {"metadata": RECORDS[1]}, {"throttlingException": {}}]
    assert read(AwsEvents, b"".join(map(aws_frame, events)), at) == events


@given(
    st.text('"\\é😀a,1 \n', min_size=1, max_size=9),
    st.lists(st.integers(0, 20_000)),
    st.booleans(),
    st.booleans(),
)
def test_condensing_keeps_everything_but_long_texts_and_vectors(letters, at, is_ascii, is_indented):
    kept = {"id": letters, "flags": [True, False], "usage": {"input": 1234567, "output": 89}}
    whole = {"text": letters * 600, "vector": [-1.5e-7] * 300, **kept}
    body = json.dumps(whole, ensure_ascii=is_ascii, indent=1 if is_indented else None).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framing, "_CONDENSED_ABOVE", 700)
        patch.setattr(WholeJson, "_most_held", 700)
        (record,) = read(WholeJson, body, at)
    assert record.pop("text") and record.pop("vector")
    assert record == kept


@pytest.mark.parametrize(("opening", "filler", "closing"), [(b'"', b"word", b'"'), (b"[", b"0.5,", b"1]")])
def test_a_large_body_is_not_held(opening, filler, closing):
    frames, piece = WholeJson(bool), filler * 16_384
    tracemalloc.start()
    try:
        for data in (b'{"data":' + opening, *[piece] * 400, closing + b',"usage":7}'):
            frames.feed(data)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()
    assert frames.end()[0]["usage"] == 7

import json

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.events import observation, outcome, transform
from turnstream.model.decoding import UnknownKind, Unreadable, decode_event, decode_tool_call

SECRET = "PRIVATE-CONTENT"
ARTIFACT = {"before_bytes": 9, "after_bytes": 1, "dropped_messages": 0, "artifact_sha256": "a" * 64}


def raw(event):
    return json.dumps(event).encode()


def with_count(spelling):
    return raw(observation("j", "a", "@")).replace(b'"@"', spelling.encode())


@pytest.mark.parametrize(
    ("spelling", "count"),
    [
        ("25", 25),
        ('"25"', 25),
        ("25.0", 25),
        ("2.5e1", 25),
        ('"25.0"', 25),
        ("0", 0),
        (f'"{2**63 - 1}"', 2**63 - 1),
    ],
)
def test_a_count_may_be_spelled_loosely(spelling, count):
    assert decode_event(with_count(spelling)).observation.usage.input_tokens == count


@pytest.mark.parametrize(
    "spelling",
    [
        "-1",
        "25.5",
        "25.00000000000000001",
        "9007199254740993.0",
        "1e18",
        "1e999",
        str(2**63),
        "true",
        '""',
        '"null"',
        "[]",
    ],
)
def test_what_is_no_count_or_may_be_rounded_is_refused(spelling):
    with pytest.raises(
        Unreadable, match=r"^observation\.usage\.input_tokens: expected a whole number"
    ) as caught:
        decode_event(with_count(spelling))
    assert caught.value.job_id == "j"


@pytest.mark.parametrize(
    ("record", "detail"),
    [
        (None, "record: expected a JSON object, got nothing"),
        (SECRET.encode(), "record: expected JSON"),
        (raw([SECRET]), "record: expected a JSON object"),
        (raw(observation("j", "a", unknown="@")).replace(b"@", b"\xff"), "record: expected UTF-8"),
        (
            raw(observation("j", "a", unknown="@")).replace(b'"@"', b"[" * 200_000),
            "record: expected less nesting",
        ),
        (raw(observation("j", "a", unknown=SECRET * 80_000)), "record: expected at most 1 MiB"),
        (raw({"runtime_job_id": "j"}), "kind: expected a string"),
        (raw(outcome("j", 1) | {"turn_id": None}), "record: object missing required field `turn_id`"),
        (raw(outcome("", 1)), "runtime_job_id: expected `str` of length >= 1"),
        (raw(outcome("é" * 129, 1)), "runtime_job_id: expected at most 256 bytes"),
        (raw(outcome('"' * 257, 1)), "runtime_job_id: expected at most 256 bytes"),
        (raw(outcome("é" * 100 + '"' + "é" * 30, 1)), "runtime_job_id: expected at most 256 bytes"),
        (raw(outcome("\ud83d", 1)), "runtime_job_id: expected whole characters"),
        (raw(outcome("j", 1) | {"occurred_at": "\ud83d"}), "occurred_at: expected whole characters"),
        (raw(outcome("j", 1) | {"labels": {"\ud83d": "x"}}), "labels: expected whole characters"),
        (with_count("9" * 5000), "record: expected a shorter number"),
        (raw(outcome("j", 1, SECRET)), "outcome.status: expected one of cancelled, completed"),
        (raw(outcome("j", 1) | {"occurred_at": SECRET}), "occurred_at: invalid RFC3339"),
        (
            raw(outcome("j", 1) | {"occurred_at": "2027-01-01T00:00:00"}),
            "occurred_at: expected `datetime` with a timezone",
        ),
        (raw(outcome("j", 1) | {"labels": {SECRET: [SECRET]}}), "labels[...]: expected `str`"),
        (raw(outcome("j", 1) | {"labels": {SECRET * 20: "x"}}), "labels: expected at most 256 bytes"),
        (raw(observation("j", "a", model={SECRET: 1})), "observation.model: expected `str | null`"),
        (raw(observation("j", "a", auxiliary="true")), "observation.auxiliary: expected `bool | null`"),
        (
            raw(transform("j", "t", artifact_sha256=SECRET)),
            "transform.artifact_sha256: expected `str` matching",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_error_names_the_field_and_no_value(record, detail):
    with pytest.raises(Unreadable) as caught:
        decode_event(record)
    assert caught.value.detail.startswith(detail)
    assert SECRET not in caught.value.detail
    assert caught.value.reason == ("too_large" if "MiB" in detail else "invalid")


@pytest.mark.parametrize(
    "flaw", [*({name: None} for name in ARTIFACT), {"dropped_messages": 1}, {"artifact_sha256": "ab"}]
)
def test_an_artifact_needs_its_sizes_and_its_whole_hash(flaw):
    assert (
        decode_event(raw(transform("j", "t", "tool_output_artifact", **ARTIFACT))).transform.after_bytes == 1
    )
    with pytest.raises(Unreadable, match=f"^transform: expected `{next(iter(flaw))}`"):
        decode_event(raw(transform("j", "t", "tool_output_artifact", **ARTIFACT | flaw)))


def test_an_unknown_kind_is_not_an_error_and_unknown_fields_are_not_kept():
    with pytest.raises(UnknownKind):
        decode_event(raw({"kind": "newer"}))
    event = decode_event(
        raw(observation("é" * 128, "a", prompt=SECRET) | {"reply": SECRET + "\ud83d", "x": float("nan")})
    )
    assert SECRET.encode() not in msgspec.json.encode(event)


@pytest.mark.parametrize("word", ["OK", "not a word", "ok\n", "", "x" * 33])
def test_a_tool_calls_outcome_is_one_lower_case_word(word):
    call = {"server": "s", "tool": "t", "outcome": "tool_error", "elapsed_millis": "3", "trace_id": "x"}
    assert decode_tool_call(raw(call)).elapsed_millis == 3
    with pytest.raises(Unreadable, match=r"^outcome: "):
        decode_tool_call(raw(call | {"outcome": word}))


anything = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)


@given(st.data())
def test_any_damage_gives_an_event_or_a_refusal_and_both_paths_agree(data):
    event = observation("j", "a", scope=None, failure_cause=None, auxiliary=None) | {
        "labels": {},
        "occurred_at": None,
    }
    part = data.draw(st.sampled_from([event, event["observation"], event["observation"]["usage"]]))
    part[data.draw(st.sampled_from(sorted(part)))] = data.draw(anything)

    def read(record):
        try:
            return decode_event(record)
        except (Unreadable, UnknownKind) as refusal:
            return type(refusal)

    assert read(raw(event)) == read(b"\xef\xbb\xbf" + raw(event))  # a BOM takes the lenient path


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("provider", "é" * 129),
        ("price_context", dict.fromkeys("abcdefghi", "x")),
        ("price_context", {"speed": 1}),
        ("billed_units", {f"unit-{number}": 1 for number in range(17)}),
        ("billed_units", {"web_searches": -1}),
        ("billed_units", {SECRET * 20: 1}),
        ("usage_at_least", {"input_tokens": SECRET}),
    ],
)
def test_what_sets_a_price_is_bounded_and_checked(field, value):
    with pytest.raises(Unreadable, match=rf"^observation\.{field}") as caught:
        decode_event(raw(observation("j", "a", **{field: value})))
    assert SECRET not in caught.value.detail


@pytest.mark.parametrize("own", [{"provider": {"name": "x"}}, {"billed_units": 3}, {"price_context": "eu"}])
def test_a_first_version_producer_may_have_fields_of_its_own_with_later_names(own):
    assert decode_event(raw(observation("j", "a", **own))) == decode_event(raw(observation("j", "a")))


def test_whoever_names_the_provider_must_get_the_later_fields_right():
    with pytest.raises(Unreadable, match=r"^observation\.billed_units"):
        decode_event(raw(observation("j", "a", provider="openai", billed_units=3)))


@pytest.mark.parametrize("count", [2, "2"])
def test_a_billed_unit_of_unknown_count_is_kept(count):
    call = decode_event(raw(observation("j", "a", billed_units={"a": None, "b": count}))).observation
    assert call.billed_units == {"a": None, "b": 2}

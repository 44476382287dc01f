import json
from hashlib import sha256

from anthropic.types import TextBlock

from turnstream import ContextSize, measure_context
from turnstream.client.turns.diagnostics import measure_transform
from turnstream.model.events import Transform

SYSTEM = {"role": "system", "content": "Be brief."}
HISTORY = [{"role": "user", "content": "Grüße"}, {"role": "assistant", "content": "你好"}]


def size(value):
    return len(json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode())


def test_the_history_leaves_out_the_system_instruction_and_the_messages_have_it():
    sent = size([SYSTEM, *HISTORY])
    expected = ContextSize(2, size(HISTORY), 3, sent, (sent + 3) // 4)
    assert measure_context(history=[SYSTEM, *HISTORY], messages=[SYSTEM, *HISTORY]) == expected
    assert measure_context(history=HISTORY, messages=HISTORY, system="Be brief.") == expected


def test_an_sdks_objects_measure_as_what_it_sends():
    found = measure_context(messages=[{"content": [TextBlock(type="text", text="hi")]}])
    assert found.model_messages_bytes == size([{"content": [{"type": "text", "text": "hi"}]}])


def test_what_has_no_json_has_no_size():
    cycle = []
    cycle.append(cycle)
    assert measure_context(history=[object()], messages=cycle) == ContextSize(1, None, 1, None, None)
    assert measure_context(history="text", messages=iter(HISTORY)) == ContextSize()


def test_a_transform_of_messages():
    found = measure_transform("t", "native_window", HISTORY, HISTORY[1:])
    assert found == Transform("t", "native_window", size(HISTORY), size(HISTORY[1:]), 1)
    assert measure_transform("t", "cognitive_core", None, None) == Transform("t", "cognitive_core")


def test_an_artifact_has_exact_sizes_and_the_whole_outputs_digest():
    whole = "é" * 1000
    expected = Transform("t", "tool_output_artifact", 2000, 5, 0, sha256(whole.encode()).hexdigest())
    assert measure_transform("t", "tool_output_artifact", whole, "é…") == expected
    assert measure_transform("t", "tool_output_artifact", whole.encode(), b"12345") == expected

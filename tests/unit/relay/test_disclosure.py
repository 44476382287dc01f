"""What may leave for Temporal. Changing this set is a decision about privacy, not a refactoring."""

import json
import re
import subprocess
import sys
from pathlib import Path

from turnstream.model.decoding import decode_tool_call
from turnstream.model.tool_call import ToolCall
from turnstream.relay.signals import payload

FIVE_FIELDS = ["server", "tool", "outcome", "elapsed_millis", "trace_id"]


def test_the_payload_is_the_five_fields():
    assert list(ToolCall.__struct_fields__) == FIVE_FIELDS
    assert list(json.loads(payload(ToolCall("files", "read", "ok", 12, "trace")).data)) == FIVE_FIELDS


def test_the_manual_shows_the_whole_payload():
    page = (Path(__file__).parents[3] / "docs" / "reference/temporal-mirror.md").read_text()
    [example] = re.findall(r"```json\n(.*?)```", page, re.DOTALL)
    assert json.loads(payload(decode_tool_call(example.encode())).data) == json.loads(example)


def test_the_workflow_loads_no_client_of_kafka_or_redis_and_no_settings():
    code = "import sys, turnstream.relay.workflow; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", code], text=True).split())
    assert "temporalio" in loaded
    assert not loaded & {"faust", "confluent_kafka", "redis", "rocksdict", "turnstream.settings"}

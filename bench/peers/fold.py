"""The Python peers' job: drop repeats, price calls, keep sums, write one `TurnUsage` and a closed marker."""

import io
import json
import os
import time
from operator import mul

import fastavro
from fastavro.schema import fingerprint, load_schema, to_parsing_canonical_form

SCHEMA = load_schema(os.environ["SCHEMA"])
HEADER = b"\xc3\x01" + bytes.fromhex(fingerprint(to_parsing_canonical_form(SCHEMA), "CRC-64-AVRO"))
RATES = json.loads(os.environ["RATES"])
COUNTS = (
    "input_tokens",
    "output_tokens",
    "cache_read_input_tokens",
    "cache_write_input_tokens",
    "reasoning_output_tokens",
)


def fold(state, event, timestamp):
    """Returns the state to store (None: unchanged) and the summary, if the turn closed."""
    state = state or {"ids": [], "sums": [0] * len(COUNTS), "cost": 0, "started": timestamp}
    if "closed" in state:
        return None, None
    if event["kind"] == "turn_outcome":
        return {"closed": True}, summary(state, event, timestamp)
    call = event["observation"]
    if call["id"] in state["ids"]:
        return None, None
    usage = call["usage"]
    return {
        "ids": [*state["ids"], call["id"]],
        "sums": [
            None if total is None or usage.get(name) is None else total + usage[name]
            for total, name in zip(state["sums"], COUNTS, strict=True)
        ],
        "cost": state["cost"] + price(call),
        "last": [
            call["provider"],
            call["model"],
            call["finish_reason"],
            call["context_limit_tokens"],
            usage["input_tokens"],
        ],
        "started": state["started"],
    }, None


def price(call):
    rates = RATES[f"{call['provider']}/{call['model']}"]
    tokens, output, read, written, _ = map(call["usage"].get, COUNTS)
    counts = tokens - read - written, output, read, written
    return sum(map(mul, counts, rates[5:] if tokens > rates[4] else rates[:4]))


def summary(state, event, timestamp):
    """Fields that are left out are written with the schema's defaults."""
    provider, model, finish_reason, limit, tokens = state["last"]
    calls = len(state["ids"])
    usage = {"input_includes_cache": True, **dict(zip(COUNTS, state["sums"], strict=True))}
    at_least = {"cost_at_least_nano_usd": state["cost"]}
    record = {
        "schema_version": 1,
        "id": event["runtime_job_id"] + "/turn-usage",
        "runtime_job_id": event["runtime_job_id"],
        "session_id": event["session_id"],
        "turn_id": event["turn_id"],
        "generation": event["generation"],
        "accounting": "per_call_sum",
        "call_count": calls,
        "usage": usage,
        "usage_known_calls": calls,
        "observed_by_model": [
            {"model": model, "provider": provider, "call_count": calls, "usage": usage, **at_least}
        ],
        "cost_nano_usd": state["cost"],
        **at_least,
        "last_model": model,
        "finish_reason": finish_reason,
        "context_limit_tokens": limit,
        "context_occupancy_percent": limit and 100 * tokens / limit,
        "status": event["outcome"]["status"],
        "started_at": state["started"],
        "ended_at": timestamp,
        "closed_at": int(time.time() * 1000),
    }
    out = io.BytesIO()
    out.write(HEADER)
    fastavro.schemaless_writer(out, SCHEMA, record)
    return out.getvalue()

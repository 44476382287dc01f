"""Checks the readers against recordings of real providers: `python tools/check_samples.py FOLDER`.

The folder holds public recordings that this project does not ship:

- `provider-usage/usages.jsonl`, from pydantic/genai-prices: `api`, `body`, and that library's `extracted`
- `provider-streams/*.jsonl`, from vercel/ai
- `claude/sdk-with-subagent.jsonl`, from meawoppl/rust-code-agent-sdks

Every piece of free text in them reads PRIVATE-CONTENT. Exits 1 if a check fails.
"""

import argparse
import json
from collections import Counter
from pathlib import Path

import msgspec

from turnstream.files import read_file
from turnstream.model.decoding import Unreadable, decode_event

MARKER = b"PRIVATE-CONTENT"
EXTRACTED = {
    "input_tokens": "input_tokens",
    "output_tokens": "output_tokens",
    "cache_read_input_tokens": "cache_read_tokens",
    "cache_write_input_tokens": "cache_write_tokens",
    "reasoning_output_tokens": "output_reasoning_tokens",
}
# The format, then input, output, reasoning and the failure's cause.
STREAMS = {
    "amazon-bedrock-text": ("bedrock", 22, 55, None, None),
    "anthropic-refusal": ("anthropic", 18, 5, None, None),
    "anthropic-text": ("anthropic", 12, 30, None, None),
    "anthropic-web-fetch-tool": ("anthropic", 4230, 446, None, None),
    "deepseek-tool-call": ("openai-chat", 339, 83, 39, None),
    "google-text": ("gemini", 9, 208, 185, None),
    "openai-error": ("openai-responses", None, None, None, "quota_exceeded"),
    "xai-text": ("openai-chat", 12, 291, 290, None),
}


def read(format, lines):
    """The observations and the outcome, once they are known to be valid and free of content."""
    events = [event for _, event in read_file(format, enumerate(lines, 1))]
    for event in events:
        if isinstance(event, Unreadable):
            raise SystemExit(f"FAILED: a {format} sample is unreadable: {event.detail}")
        encoded = msgspec.json.encode(event)
        if MARKER in encoded or decode_event(encoded) != event:
            raise SystemExit(f"FAILED: a {format} sample gives content or an invalid event")
    return [event.observation for event in events[:-1]], events[-1].outcome


def judge(row):
    """How our reading of one body stands to the other library's."""
    (own, *passes), _ = read(row["api"].replace("_", "-"), [json.dumps(row["body"]).encode()])
    if own.usage is None or not own.usage.input_includes_cache:
        return "FAILED: no usage that includes cache"
    ours = {field: getattr(own.usage, field) or 0 for field in EXTRACTED}
    differing = {field for field, key in EXTRACTED.items() if ours[field] != row["extracted"].get(key, 0)}
    usage = row["body"].get("usage", {})
    if not differing:
        return "agree, and we add the passes that it misses" if passes else "agree"
    for key in ("cached_tokens", "num_cached_tokens", "prompt_cache_hit_tokens"):
        if differing == {"cache_read_input_tokens"} and ours["cache_read_input_tokens"] == usage.get(key):
            return f"differ: it misses the cache read in `{key}`"
    adds_up = ours["input_tokens"] + ours["output_tokens"] == usage.get("total_tokens")
    if differing == {"output_tokens", "reasoning_output_tokens"} and adds_up:
        return "differ: it misses reasoning that only the total shows"
    thinking = usage.get("output_tokens_details", {}).get("thinking_tokens")
    if differing == {"reasoning_output_tokens"} and ours["reasoning_output_tokens"] == thinking:
        return "differ: it misses `thinking_tokens`"
    return f"FAILED: {row['api']} differs in {', '.join(sorted(differing))}"


def compare(what, found, expected):
    return f"{what}: {found}" if found == expected else f"FAILED: {what}: {found}, expected {expected}"


def check(folder):
    rows = map(json.loads, (folder / "provider-usage/usages.jsonl").read_bytes().splitlines())
    for verdict, bodies in Counter(map(judge, rows)).most_common():
        yield f"{verdict} ({bodies} bodies)"

    for stem, (format, *expected) in STREAMS.items():
        (call,), outcome = read(format, (folder / f"provider-streams/{stem}.jsonl").read_bytes().splitlines())
        fields = ("input_tokens", "output_tokens", "reasoning_output_tokens")
        yield compare(
            stem, [*(getattr(call.usage, one, None) for one in fields), outcome.failure_cause], expected
        )

    snapshots, outcome = read(
        "claude-sdk", (folder / "claude/sdk-with-subagent.jsonl").read_bytes().splitlines()
    )
    reported = msgspec.structs.astuple(outcome.reported_usage)
    yield compare("claude, reported", reported, (True, 73407, 619, 65110, 8288, None))
    last = snapshots[-1]
    yield compare("claude, last call", (last.usage.input_tokens, last.context_limit_tokens), (25236, 200000))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    try:
        lines = list(check(parser.parse_args().folder))
    except OSError as error:
        parser.error(f"cannot read {error.filename}: {error.strerror}")
    print("\n".join(lines))
    return any(line.startswith("FAILED") for line in lines)


if __name__ == "__main__":
    raise SystemExit(main())

"""Checks the readers against recordings of real providers: `python tools/check_samples.py FOLDER`.

The folder holds public recordings that this project does not ship:

- `provider-usage/usages.jsonl`, from pydantic/genai-prices: `api`, `body`, and that library's `extracted`
- `provider-streams/*.jsonl`, from vercel/ai
- `claude/sdk-with-subagent.jsonl`, from meawoppl/rust-code-agent-sdks
- `claude-code/` and `codex/`, from entireio/git-sync and marot/spotter
- `otlp/`, from agentevals-dev/agentevals, evilmartians/agent-prism and xorcise-ai/xorcise

Every piece of free text in them reads PRIVATE-CONTENT. Exits 1 if a check fails.
"""

import argparse
import json
import subprocess
import sys
from collections import Counter
from operator import itemgetter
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
# Each turn's calls, least input and least output, and whether those are its totals. None is not checked.
TURNS = {
    "claude-code/turns.jsonl": [(30, 2393793, 42209, False), (14, 2112419, 17556, False)],
    "claude-code": [(18, 1117091, None, False), (12, 675466, None, False), *[(None,) * 4] * 2],
    "codex/rollout-aborted.jsonl": [
        (8, 133421, 1686, True),
        (1, 19427, 403, True),
        (6, 130890, 1676, True),
        (0, 0, 0, False),
    ],
    "codex/rollout-forked-subagent.jsonl": [(2, 275339, 1441, True)],
    "otlp/nested-model-spans.json": [(2, 4648, 129, False)],
    "otlp/claude-code-traces.json": [(2, 80377, 669, False)],
    "otlp/laminar-no-root.json": [(10, 187709, 4357, False)],
}


def read(format, lines, provider=None):
    """The observations and the outcome, once they are known to be valid and free of content."""
    events = [event for _, event in read_file(format, enumerate(lines, 1), None, provider)]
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


def turns_in(folder, name):
    format = name.partition("/")[0]
    command = [sys.executable, "-m", "turnstream", "summarize", "--from", format, folder / name]
    done = subprocess.run(command, capture_output=True)
    if done.returncode or MARKER in done.stdout + done.stderr:
        raise SystemExit(f"FAILED: {name} is unreadable or gives content")
    for turn in sorted(
        (json.loads(line)["usage"] for line in done.stdout.splitlines()), key=itemgetter("started_at")
    ):
        entries = turn["observed_by_model"]
        tokens = (sum(one["usage"][key] or 0 for one in entries) for key in ("input_tokens", "output_tokens"))
        yield sum(one["call_count"] for one in entries), *tokens, turn["usage"]["input_tokens"] is not None


def check_turns(folder):
    for name, expected in TURNS.items():
        found = list(turns_in(folder, name))
        for index, (turn, right) in enumerate(zip(found, expected, strict=False)):
            expected[index] = tuple(a if b is None else b for a, b in zip(turn, right, strict=True))
        yield compare(name, found, expected)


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
    all_input = sum(one.usage_at_least.input_tokens for one in snapshots if one.usage_at_least)
    yield compare("claude, all models", all_input, 84146)
    last = [one for one in snapshots if one.scope == "provider_snapshot"][-1]
    yield compare("claude, last call", (last.usage.input_tokens, last.context_limit_tokens), (25236, 200000))
    yield from check_turns(folder)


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

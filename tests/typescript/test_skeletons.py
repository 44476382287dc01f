"""A skeleton reads as its whole reply does, and holds no content."""

import gzip
import json
import os
import subprocess
import sys
from pathlib import Path

import msgspec

from tests.support.stand_in import SECRET, Reply, model, wire
from tests.typescript.skeletons import (
    MESSAGES,
    REQUESTS,
    Exchange,
    differences,
    exchange,
    read_skeleton,
    read_whole,
    skeletons,
)
from tests.unit.providers.records import CALLS
from tools import write_typescript_tables
from turnstream.providers.http import requests
from turnstream.providers.http.skeletons import REQUEST

ROOT = Path(__file__).parents[2]
BEDROCK = "https://bedrock-runtime.eu-west-1.amazonaws.com/model"
CLAUDE = {"model": "m", "max_tokens": 9, "system": "Be brief, café ☕.", "messages": MESSAGES * 3}
ASKED = [
    (
        "https://eu.api.openai.com/v1/chat/completions",
        {"model": "m", "messages": MESSAGES, "service_tier": "flex"},
    ),
    (
        "https://x.openai.azure.com/openai/deployments/d/chat/completions?api-version=1",
        {"messages": MESSAGES},
    ),
    (
        "http://proxy/a/openai/deployments/d/chat/completions",
        {"messages": MESSAGES, "web_search_options": {}},
    ),
    ("http://proxy/v1/completions", {"model": "m", "prompt": "x"}),
    ("http://proxy/v1/responses", {"model": "m", "input": 'a "b"\n', "instructions": "ü"}),
    ("http://proxy/v1/responses", {"prompt": {"id": "p"}, "input": MESSAGES * 2}),
    ("http://proxy/v1/messages", CLAUDE | {"speed": "fast", "inference_geo": "us"}),
    (
        "http://proxy/v1beta/models/g:generateContent",
        {"contents": MESSAGES, "systemInstruction": {"parts": []}},
    ),
    (f"{BEDROCK}/arn%3Aaws%2Fus.m/converse", {"messages": MESSAGES, "serviceTier": {"type": "flex"}}),
    (f"{BEDROCK}/anthropic.m/invoke", {"anthropic_version": "1", "messages": MESSAGES}),
]
UNSTREAMED = [
    ("http://proxy/v1/embeddings", {"model": "m", "input": ["a", "b"]}),
    ("http://proxy/v1beta/models/g:embedContent", {"content": {"parts": []}}),
    ("https://api.openai.com/v1/images/generations", {"model": "m", "prompt": "x"}),
    (f"{BEDROCK}/amazon.titan-embed/invoke", {"inputText": "x"}),
]
_STREAMING_PATHS = {"converse": "converse-stream", "invoke": "invoke-with-response-stream"}


def served(url, asked, is_stream=False, **reply):
    if is_stream:
        asked = asked | {"stream": True, "stream_options": {"include_usage": True}}
        start, _, last = url.rpartition("/")
        url = f"{start}/{_STREAMING_PATHS.get(last, last)}"
    text = json.dumps(asked, separators=(",", ":"), ensure_ascii=False)
    request = wire.read_request(url, {}, text.encode())
    headers, parts = wire.encode(model.answer(request, Reply(cached_tokens=100, **reply), 1))
    return Exchange(url, text, b"".join(parts), headers=headers)


def test_the_tables_are_current():
    stale = write_typescript_tables.TARGET.read_text() != write_typescript_tables.tables()
    assert not stale, "run python tools/write_typescript_tables.py"
    assert {field.encode_name for field in msgspec.structs.fields(requests._Body)} <= set(REQUEST)


def test_every_reply_in_the_readers_tests_reads_as_it_does_whole(tmp_path):
    """A member that a reader learns, with a test of it, fails here until `skeletons.py` allows it."""
    harvest = tmp_path / "fed.jsonl"
    command = [sys.executable, "-m", "pytest", "-p", "tests.typescript.harvest", "tests/unit/providers"]
    subprocess.run(command, cwd=ROOT, env=os.environ | {"HARVEST": str(harvest)}, capture_output=True)
    fed = [json.loads(line) for line in harvest.read_text().splitlines()]
    # Lines of batch files, and what only an SDK or a Live session adds, never come in a reply to a POST.
    off_the_wire = {"custom_id", "automaticFunctionCallingHistory", "sdkHttpResponse", "serverContent"}
    off_the_wire |= {"automatic_function_calling_history", "server_content", "ResponseMetadata"}
    fed = [(format, records) for format, records in fed if all(map(off_the_wire.isdisjoint, records))]
    assert len(fed) > 200
    exchanges = [exchange(format, records, True) for format, records in fed]
    exchanges += [exchange(format, records, False) for format, records in fed if len(records) == 1]
    assert differences(exchanges) == []


def test_each_api_reads_the_same_however_its_bytes_arrive():
    whole = [served(*one) for one in ASKED + UNSTREAMED]
    whole += [served(*one, is_stream=True, chunks=40) for one in ASKED]
    assert sum(bool(found.usage) for one in whole for found in read_whole(one)) == len(whole) - 1  # the image
    whole += [one._replace(body=one.body.replace(b"\n", b"\r\n")) for one in whole if one.body[:1] in b"de"]
    whole += [one._replace(body=one.body[: len(one.body) * 2 // 3]) for one in whole]
    assert differences([one._replace(piece=piece) for one in whole for piece in (1, 7, 300, 1 << 20)]) == []


def test_a_request_is_measured_as_capture_measures_it_whatever_wrote_it():
    one = served("http://proxy/v1/messages", CLAUDE)
    layouts = [{}, {"indent": 2}, {"separators": (",", ":")}]
    assert differences([one._replace(request=json.dumps(CLAUDE, **layout)) for layout in layouts]) == []


def test_errors_give_the_same_cause_without_their_message():
    url, asked = REQUESTS["anthropic"]
    errors = [
        {"error": {"type": "invalid_request_error", "message": "PRIVATE-CONTENT: prompt is too long"}},
        {"error": {"code": "PRIVATE-CONTENT", "status": "RESOURCE_EXHAUSTED"}},
        {"error": "PRIVATE-CONTENT"},
        {"message": "Your credit balance is too low, PRIVATE-CONTENT"},
    ]
    exchanges = [
        Exchange(url, json.dumps(asked), json.dumps(error).encode(), status)
        for error in errors
        for status in (200, 400, 429, 500, 503)
    ]
    assert read_whole(exchanges[1])[0].failure_cause == "context_window_exceeded"
    assert differences(exchanges) == []


def test_a_long_stream_leaves_a_short_skeleton_also_when_compressed():
    one = served(*ASKED[0], is_stream=True, chunks=5000)
    packed = one._replace(body=gzip.compress(one.body), headers={"content-encoding": "gzip"}, piece=100)
    plain, unpacked = skeletons([one, packed])
    assert plain == unpacked
    assert len(plain) < 2000
    assert read_skeleton(plain) == read_whole(one)


def planted(value, path=()):
    """Copies with text in each place in turn: in place of a value, under a new key, and as a key."""
    text = f"the {SECRET}"
    if path[-1:] not in [(key,) for key in ("id", "model", "responseId", "modelVersion")]:
        yield from (text, [text], {"note": text, text: 1})
    if isinstance(value, dict):
        for key in ("metadata", "name", "arguments", "message", "text", "error", "usage", "input", "title"):
            yield value | {key: {"type": text, "code": SECRET, "message": SECRET, SECRET: SECRET}}
            yield value | {key: SECRET}
        for key, member in value.items():
            yield from (value | {key: one} for one in planted(member, (*path, key)))
    elif isinstance(value, list) and value:
        yield from ([one, *value[1:]] for one in planted(value[0], path))


def test_content_planted_anywhere_stays_behind():
    exchanges = [
        exchange(format, [one], True, status=status)
        for format, (whole, stream) in CALLS.items()
        for record in (whole("r"), *stream("r"))
        for one in planted(record)
        for status in (200, 400)
    ]
    for url, asked in ASKED:
        reply = served(url, asked)
        exchanges += [reply._replace(request=json.dumps(one)) for one in planted(asked)]
        keyed = url.replace("//proxy", f"//user:{SECRET}@proxy/{SECRET}") + f"?key={SECRET}"
        exchanges.append(reply._replace(url=keyed, headers={"x-note": SECRET, "set-cookie": SECRET}))
    posted = [one for one in skeletons(exchanges) if one]
    assert len(posted) > 4000
    assert [one for one in posted if SECRET in one] == []


def test_nothing_is_told_of_a_service_that_is_no_model():
    reply = json.dumps({"id": "private", "status": "private"}).encode()
    asked = [("messages", {"messages": [{"to": "x"}]}), ("responses", {"input": "yes"}), ("orders", CLAUDE)]
    exchanges = [Exchange(f"https://shop.example/{path}", json.dumps(body), reply) for path, body in asked]
    assert skeletons(exchanges) == [None] * 3

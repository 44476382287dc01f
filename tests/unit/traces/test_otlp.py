"""Reading OTLP: its two encodings, its dialects, and that no content gets through."""

import codecs
import json
from contextlib import suppress
from io import BytesIO

import msgspec
import pytest
from genai_prices.data import providers
from hypothesis import given
from hypothesis import strategies as st

from tests.support.otlp import (
    EPOCH_SECONDS,
    JSON,
    PROTOBUF,
    SECRET,
    chat,
    counted,
    encoded,
    export,
    span,
    tool,
    with_base64_ids,
)
from tests.unit.traces.reading import at_least, records_of, records_of_files, summarize, summary_of
from turnstream.files.exports import SavedExports
from turnstream.model.decoding import Unreadable
from turnstream.model.events import ModelUsage
from turnstream.traces import otlp_json, otlp_protobuf, vocabulary
from turnstream.traces.export import Export
from turnstream.traces.nesting import MAX_NESTING
from turnstream.traces.spans import decode_record
from turnstream.traces.spans import records_of as topic_records

READERS = {JSON: otlp_json.read, PROTOBUF: otlp_protobuf.read}
TRACE = export([span(1, 0, counted(1)), span(2, 1, chat(100, 10)), span(3, 1, tool("read"))])
in_each_encoding = pytest.mark.parametrize("media_type", READERS)


def observation_of(attributes, **options):
    return records_of(span(1, 0, attributes, name=options.pop("name", SECRET)), **options)[0].observation


def read(body, media_type, most_spans=None):
    READERS[media_type](body, found := Export((), most_spans))
    return found


@in_each_encoding
@pytest.mark.parametrize(
    ("prefix", "names"),
    [
        (
            "gen_ai.usage.",
            "input_tokens output_tokens cache_read.input_tokens cache_write.input_tokens "
            "reasoning.output_tokens",
        ),
        (
            "gen_ai.usage.",
            "prompt_tokens completion_tokens cache_read_input_tokens cache_creation_input_tokens "
            "reasoning_tokens",
        ),
        (
            "ai.usage.",
            "inputTokens outputTokens inputTokenDetails.cacheReadTokens inputTokenDetails.cacheWriteTokens "
            "reasoningTokens",
        ),
        (
            "llm.token_count.",
            "prompt completion prompt_details.cache_read prompt_details.cache_write "
            "completion_details.reasoning",
        ),
    ],
)
def test_spellings_of_counts(prefix, names, media_type):
    attributes = {
        prefix + name: one for name, one in zip(names.split(), (100, "20", 30.0, 0, 5), strict=True)
    }
    assert observation_of(attributes, media_type=media_type).usage == ModelUsage(True, 100, 20, 30, 0, 5)


def test_claude_codes_input_leaves_the_cache_out():
    bare = {"input_tokens": 500, "output_tokens": 20, "cache_read_tokens": 300, "cache_creation_tokens": 40}
    call = observation_of(bare | {"speed": "fast"}, name="claude_code.llm_request")
    assert (call.usage, call.price_context) == (ModelUsage(True, 840, 20, 300, 40), {"speed": "fast"})
    assert records_of(span(1, 0, bare)) == []


def test_input_that_may_leave_the_cache_out_is_a_lower_bound():
    def call(tokens_in, library):
        anthropic = {"gen_ai.provider.name": "anthropic", "gen_ai.usage.cache_read_input_tokens": 300}
        found = observation_of(chat(tokens_in, 20) | anthropic, library=library)
        return (
            found.usage and found.usage.input_tokens,
            found.usage_at_least and found.usage_at_least.input_tokens,
        )

    assert call(500, "opentelemetry.instrumentation.anthropic") == (500, None)
    assert call(500, "openlit.instrumentation.anthropic") == (None, 500)
    assert call(5, "openlit.instrumentation.anthropic") == (305, None)


def test_a_total_that_leaves_the_cache_out_too_does_not_cost_the_input():
    apart = chat(5, 20) | {"gen_ai.usage.cache_read_input_tokens": 300, "gen_ai.usage.total_tokens": 25}
    assert observation_of(apart).usage.input_tokens == 305


@pytest.mark.parametrize("library", ["logfire.anthropic", "openlit.instrumentation.anthropic"])
def test_anthropics_input_with_no_word_of_the_cache_is_a_lower_bound(library):
    call = observation_of(chat(5, 20) | {"gen_ai.provider.name": "anthropic"}, library=library)
    assert (call.usage, call.usage_at_least.input_tokens) == (None, 5)


@in_each_encoding
def test_logfires_copy_of_the_replys_usage_gives_the_cache_and_what_sets_the_price(media_type):
    def call(**usage):
        attributes = chat(345, 20, model="claude-sonnet-4-5") | {"gen_ai.usage.raw": json.dumps(usage)}
        return observation_of(attributes, library="logfire.anthropic", media_type=media_type)

    anthropic = call(
        input_tokens=5,
        output_tokens=20,
        cache_read_input_tokens=300,
        cache_creation_input_tokens=40,
        cache_creation={"ephemeral_1h_input_tokens": 40},
        server_tool_use={"web_search_requests": 2},
        speed=SECRET,
        service_tier=SECRET,
    )
    assert (anthropic.usage, anthropic.cache_write_1h_input_tokens) == (
        ModelUsage(True, 345, 20, 300, 40),
        40,
    )
    assert (anthropic.billed_units, anthropic.price_context) == ({"web_searches": 2}, {"speed": "other"})
    assert anthropic.service_tier == "other"
    cached = {"cached_tokens": 300}
    for openai in (
        call(prompt_tokens=345, completion_tokens=20, total_tokens=365, prompt_tokens_details=cached),
        call(input_tokens=345, output_tokens=20, total_tokens=365, input_tokens_details=cached),
    ):
        assert openai.usage == ModelUsage(True, 345, 20, 300)


@pytest.mark.parametrize(
    ("asked", "served", "context"),
    [("priority", None, {"requested_tier": "priority"}), ("priority", "default", None), ("auto", None, None)],
)
def test_a_tier_that_was_only_asked_for_gets_no_standard_price(asked, served, context):
    tiers = {"openai.request.service_tier": asked, "openai.response.service_tier": served}
    call = observation_of(chat(1, 1) | tiers)
    assert (call.service_tier, call.price_context) == (served, context)


@pytest.mark.parametrize(("levels", "is_read"), [(MAX_NESTING, True), (MAX_NESTING + 1, False)])
def test_nesting_has_one_limit_and_brackets_in_strings_are_none(levels, is_read):
    nested = '\\"[' * 300 + "\\"
    for _ in range(levels - 1):
        nested = ["]", nested, {}] if isinstance(nested, list) else [nested]
    records, problems = records_of_files(encoded(TRACE | {"unknown": nested}, JSON))
    assert (bool(records), any("200 levels" in detail for _, detail in problems)) == (is_read, not is_read)


@pytest.mark.parametrize(("uncached", "is_whole"), [(None, False), (100, True)])
def test_vercels_input_for_anthropic_is_whole_only_if_it_is_split(uncached, is_whole):
    attributes = {
        "ai.operationId": "ai.generateText.doGenerate",
        "ai.model.provider": "anthropic.messages",
        "ai.usage.inputTokenDetails.noCacheTokens": uncached,
    }
    call = observation_of(attributes | {"ai.usage.promptTokens": 100, "ai.usage.completionTokens": 10})
    assert (call.usage if is_whole else call.usage_at_least).input_tokens == 100


def test_counts_that_disagree_with_their_total_are_null():
    assert observation_of(chat(100, 10) | {"llm.usage.total_tokens": 50}).usage is None


def test_an_embedding_has_no_output_and_is_never_the_last_call():
    embedding = {"gen_ai.operation.name": "embeddings", "gen_ai.usage.input_tokens": 7}
    summary = summary_of(span(1, 0, counted(2)), span(2, 1, chat(100, 10)), span(3, 1, embedding))
    assert (summary.usage.input_tokens, summary.usage.output_tokens) == (107, 10)
    assert summary.last_model == "gpt-4.1-mini"


@pytest.mark.parametrize(
    ("said", "host", "provider"),
    [
        ("aws.bedrock", None, "aws"),
        ("gcp.vertex_ai", None, "google"),
        ("azure.ai.openai", None, "azure"),
        ("x_ai", None, "x-ai"),
        ("anthropic.messages", None, "anthropic"),
        ("OpenAI", "proxy.internal", None),
        ("openai", "api.groq.com", "groq"),
        ("langchain", None, None),
        (None, None, None),
    ],
)
def test_providers_get_the_price_tables_id(said, host, provider):
    attributes = chat(1, 1) | {"gen_ai.provider.name": said, "server.address": host}
    assert observation_of(attributes).provider == provider


def test_every_provider_is_in_the_price_table():
    assert set(vocabulary.PROVIDERS.values()) <= {provider.id for provider in providers}


@in_each_encoding
def test_finish_reasons_are_read_from_an_array(media_type):
    attributes = chat(1, 1) | {"gen_ai.response.finish_reasons": ["tool-calls"]}
    assert observation_of(attributes, media_type=media_type).finish_reason == "tool_calls"


@in_each_encoding
@pytest.mark.parametrize("secret", [SECRET, [SECRET], {SECRET: SECRET}])
def test_content_gets_through_nowhere_but_in_the_names_that_are_asked_for(media_type, secret):
    names = ("model", "session", "tool") if secret != {SECRET: SECRET} else ()
    everywhere = {key: secret for key, (fact, _) in vocabulary.FACTS.items() if fact not in names}
    everywhere |= {SECRET: secret, "user.email": secret}
    spans = [
        span(id, id // 2, everywhere | more, failed=True) for id, more in enumerate(({}, tool("read")), 1)
    ]
    spans.append(span(3, 1, everywhere | {"gen_ai.operation.name": "chat"}, failed=True))
    body = encoded(export(spans, everywhere, library=SECRET), media_type)
    records, _ = records_of_files(body)
    written = msgspec.json.encode(records) + b"".join(
        dict(topic_records(read(body, media_type).traces)).values()
    )
    assert len(records) == 3
    assert b"private" not in written.lower()


def test_a_sentence_is_no_name_of_a_model_or_a_tool():
    sentence = f"tell me of {SECRET}"
    records = records_of(span(1, 0, chat(1, 1, model=sentence)), span(2, 1, tool(sentence)))
    assert (records[0].observation.model, records[-1].tool) == (None, "unnamed")


def tempo(document):
    text = json.dumps(with_base64_ids(document)).replace("resourceSpans", "batches")
    return text.replace("scopeSpans", "instrumentationLibrarySpans").encode()


@pytest.mark.parametrize(
    "file",
    [
        encoded(TRACE, PROTOBUF),
        tempo(TRACE),
        json.dumps([TRACE, TRACE]).encode(),
        b"[\n" + encoded(TRACE, JSON) + b"\n]\n",
        b"\n" + json.dumps(TRACE, indent=2).encode(),
        codecs.BOM_UTF8 + json.dumps(TRACE, indent=2).replace("\n", "\r\n").encode(),
        b"\r\n".join([encoded(TRACE, JSON)] * 3) + b"\r\n\r\n",
        encoded(TRACE, JSON).replace(b'"100"', b"100").replace(b'"code": 0', b'"code": "STATUS_CODE_OK"'),
        encoded(TRACE, JSON).replace(b'"parentSpanId": ""', b'"parentSpanId": "0000000000000000"'),
        encoded(TRACE, JSON).replace(SECRET.encode(), rb"cut \\ud83d in half \ud83d"),
        encoded(TRACE, PROTOBUF).replace(SECRET.encode(), b"\xff" * len(SECRET)),
    ],
    ids=lambda _: "",
)
def test_every_layout_reads_alike(file):
    assert records_of_files(file) == records_of_files(encoded(TRACE, JSON))
    assert at_least(*summarize(records_of_files(file)[0])) == (1, 100, 10)


def test_hex_ids_match_in_either_case():
    child = span(2, 0xAB, chat(1, 1), trace=0xCD)
    child |= {key: child[key].upper() for key in ("traceId", "parentSpanId")}
    assert summary_of(span(0xAB, 0, counted(1), trace=0xCD), child).call_count == 1


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"resourceSpans": [', "truncated"),
        (b'{"resourceSpans": "PRIVATE-CONTENT"}', "$.resourceSpans"),
        (b'{"data": [{"spans": []}]}', "with `resourceSpans`"),
        (b'{"a":' + b"[" * 100_000, "less nesting"),
        (encoded(export([span(1) | {"traceId": SECRET}]), JSON), "traceId"),
        (encoded(export([span(1) | {"attributes": SECRET}]), JSON), "span: expected"),
    ],
    ids=lambda one: one if isinstance(one, str) else "",
)
def test_a_bad_line_is_named_and_costs_no_other(bad, cause):
    records, [(line, detail)] = records_of_files(encoded(TRACE, JSON) + b"\n" + bad)
    assert (line, len(records)) == (2, 3)
    assert cause in detail
    assert SECRET not in detail


def test_utf_16_is_named():
    assert "UTF-16" in records_of_files(json.dumps(TRACE).encode("utf-16"))[1][0][1]


@in_each_encoding
def test_too_many_spans_are_refused(media_type):
    assert len(read(encoded(TRACE, media_type), media_type, most_spans=3).traces) == 1
    with pytest.raises(Unreadable, match="at most 2 spans"):
        read(encoded(TRACE, media_type), media_type, most_spans=2)


@in_each_encoding
@given(st.data())
def test_damaged_bytes_are_refused_or_give_valid_records(media_type, data):
    body = bytearray(encoded(TRACE, media_type))
    for place, byte in data.draw(st.dictionaries(st.integers(0, len(body) - 1), st.integers(0, 255))).items():
        body[place] = byte
    with suppress(Unreadable):
        for key, value in topic_records(read(bytes(body), media_type).traces):
            assert decode_record(value).trace_id.encode() == key


def test_a_trace_that_is_still_going_on_can_be_left_out():
    exports = SavedExports()
    spans = [
        span(2, 1, chat(1, 1), trace=1),
        span(50, 1, chat(1, 1), trace=2),
        span(50, 0, chat(1, 1), trace=3),
    ]
    assert list(exports.add(BytesIO(encoded(export(spans), JSON)))) == []
    records = exports.records(unfinished_after_millis=(EPOCH_SECONDS + 10) * 1000)
    assert {int(record.trace_id, 16) for record in records} == {1, 3}

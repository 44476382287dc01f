import json

import pytest

from turnstream import measure_context
from turnstream.providers.http.endpoints import endpoint_at
from turnstream.providers.http.requests import LongBody, read_request

MESSAGES = [
    {"role": "user", "content": 'Grüße, "friend"\n'},
    {"role": "assistant", "content": [{"text": "😀"}]},
]
CHAT = {"model": "m", "messages": MESSAGES}
CLAUDE = {"anthropic_version": "v", "messages": MESSAGES, "max_tokens": 9}
GEMINI = {"contents": [{"parts": [{"text": "hi"}]}]}
VERTEX = "/v1/projects/p/locations/l/publishers"
ARN = "arn%3Aaws%3Abedrock%3Aus-east-1%3A1%3Aapplication-inference-profile%2Fx"


def ask(path, body, content_type="application/json", **spelling):
    endpoint = endpoint_at(path if "//" in path else f"http://gateway.test{path}")
    data = json.dumps(body, **spelling).encode() if isinstance(body, dict | list) else body
    return endpoint and read_request(endpoint, {"content-type": content_type}, data)


@pytest.mark.parametrize(
    ("path", "body", "format", "model"),
    [
        ("/v1/chat/completions", CHAT, "openai-chat", "m"),
        ("/any/prefix/chat/completions/", CHAT, "openai-chat", "m"),
        ("/openai/deployments/mine/chat/completions", {"messages": MESSAGES}, "openai-chat", "mine"),
        ("/v1/completions", {"model": "m", "prompt": "hi"}, "openai-chat", "m"),
        ("/v1/embeddings", {"model": "m", "input": [[1, 2]]}, "openai-chat", "m"),
        ("/v1/responses", {"model": "m", "input": "hi"}, "openai-responses", "m"),
        ("/v1/responses", {"model": "m", "input": [], "previous_response_id": "r"}, "openai-responses", "m"),
        ("/v1/responses", {"model": "m", "input": "", "instructions": "hi"}, "openai-responses", "m"),
        ("/v1/responses", {"prompt": {"id": "stored"}}, "openai-responses", None),
        ("/v1/responses/compact", {"model": "m", "input": MESSAGES}, "openai-responses", "m"),
        ("/v1/messages", CHAT | {"max_tokens": 9}, "anthropic", "m"),
        (f"{VERTEX}/anthropic/models/claude@1:streamRawPredict", CLAUDE, "anthropic", "claude@1"),
        (f"{VERTEX}/mistralai/models/large:rawPredict", CHAT, "openai-chat", "m"),
        (f"{VERTEX}/google/models/g:generateContent", GEMINI, "gemini", "g"),
        ("/v1beta/models/g:streamGenerateContent", GEMINI, "gemini", "g"),
        ("/v1beta/models/g:batchEmbedContents", {"requests": [{}]}, "gemini-embeddings", "g"),
        ("/model/us.a.b-v1%3A0/converse-stream", {"messages": MESSAGES}, "bedrock", "us.a.b-v1:0"),
        ("/model/a/invoke", CLAUDE, "bedrock-anthropic", "a"),
        (
            f"/model/{ARN}/invoke",
            {"prompt": "hi"},
            "bedrock-invoke",
            ARN.replace("%3A", ":").replace("%2F", "/"),
        ),
        ("/v1/images/generations", {"model": "m", "prompt": "a cat"}, None, "m"),
        ("https://api.openai.com/v1/images/generations", {"prompt": "a cat"}, None, None),
        ("/v1/audio/speech", {"model": "m", "input": "hi"}, None, "m"),
        ("/v1beta/models/imagen:predict", {"instances": [{}]}, None, "imagen"),
        ("/api/chat", CHAT, None, "m"),
        ("/v2/rerank", {"model": "m", "documents": ["a"]}, None, "m"),
        ("/v1/threads/t/runs", {"assistant_id": "a"}, None, None),
    ],
)
def test_a_model_request_is_known_by_its_path_and_shape(path, body, format, model):
    found = ask(path, body)
    assert (found.format, found.model) == (format, model)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/messages/count_tokens", CHAT),
        ("/v1/responses/input_tokens", {"model": "m", "input": "hi"}),
        ("/v1beta/models/g:countTokens", GEMINI),
        (f"{VERTEX}/anthropic/models/count-tokens:rawPredict", CLAUDE),
        ("/model/a/count-tokens", {"input": {}}),
        ("/v1/messages/batches", {"requests": [CHAT]}),
        ("/v1/moderations", {"model": "m", "input": "hi"}),
        ("/v1/messages", {"to": "+15550100", "messages": MESSAGES}),
        ("/v1/messages", {"model": "sedan", "text": "Your car is ready"}),
        ("/v1/messages", {"model": "sedan", "messages": ["Your car is ready"]}),
        ("/v1/messages", {"model": 3, "messages": 4}),
        ("/v1/messages", [CHAT]),
        ("/surveys/1/responses", {"input": "yes"}),
        ("https://api.openai.com/v1/threads/t/messages", {"role": "user", "content": "hi"}),
        ("https://acme.azure-api.net/v1/messages", {"to": "+15550100"}),
        ("/surveys/1/responses", {"prompt": "How was it?", "answer": "Fine"}),
        ("/v1/models/churn:predict", {"instances": [[1, 2]]}),
    ],
)
def test_other_requests_are_no_calls(path, body):
    assert ask(path, body) is None


def test_a_form_is_a_call_only_to_an_endpoint_that_takes_files():
    form = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\nwhisper-1\r\n--b--\r\n'
    assert ask("/v1/audio/transcriptions", form, "multipart/form-data; boundary=b").model == "whisper-1"
    assert ask("/v3/domain/messages", form, "multipart/form-data; boundary=b") is None


@pytest.mark.parametrize(
    ("path", "content_type"),
    [
        ("/videos", "multipart/form-data; boundary=b"),
        ("/ocr", "multipart/form-data; boundary=b"),
        ("https://www.googleapis.com/upload/youtube/v3/videos", "multipart/related; boundary=b"),
        ("https://gmail.googleapis.com/upload/gmail/v1/users/me/messages", "message/rfc822"),
    ],
)
def test_an_upload_to_another_kind_of_api_is_no_call(path, content_type):
    assert ask(path, None, content_type) is None


@pytest.mark.parametrize("spelling", [{}, {"indent": 2}, {"separators": (",", ":")}])
@pytest.mark.parametrize("ensure_ascii", [True, False])
@pytest.mark.parametrize("system", [None, "", "Be brief", [{"type": "text", "text": "Be brief"}]])
def test_the_size_is_what_measure_context_gives(spelling, ensure_ascii, system):
    found = ask("/v1/messages", CHAT | {"system": system}, ensure_ascii=ensure_ascii, **spelling)
    expected = measure_context(messages=MESSAGES, system=system)
    assert (found.messages, found.messages_bytes) == (expected.model_messages, expected.model_messages_bytes)


@pytest.mark.parametrize(
    ("path", "members"),
    [
        (
            "/v1/messages",
            {"max_tokens": 9, "messages": MESSAGES, "model": "m", "system": "Be brief", "speed": "fast"},
        ),
        ("/v1/chat/completions", CHAT | {"temperature": 1e-7}),
        ("/v1/responses", {"input": 'Grüße\n"', "model": "m", "instructions": "Be brief"}),
        ("/v1/responses", {"model": "m", "input": [{"type": "item_reference"}, *MESSAGES]}),
        ("/v1/embeddings", {"model": "m", "input": ["a", "b"]}),
    ],
)
def test_a_body_that_comes_with_its_members_reads_the_same(path, members):
    endpoint = endpoint_at(f"http://gateway.test{path}")
    body = json.dumps(members, separators=(",", ":"), ensure_ascii=False).encode()
    assert read_request(endpoint, {}, LongBody(body, members)) == read_request(endpoint, {}, body) is not None


def test_a_request_says_where_it_is_served():
    found = ask(
        "https://bedrock-runtime.eu-west-1.amazonaws.com/model/eu.a.b/converse", {"messages": MESSAGES}
    )
    assert found.price_context == {"region": "eu-west-1", "profile": "regional"}


@pytest.mark.parametrize(
    ("path", "key", "rest"),
    [
        ("/v1/messages", "messages", {"model": "m", "max_tokens": 9, "system": "Grüße", "speed": "fast"}),
        ("/v1/chat/completions", "messages", {"model": "m", "temperature": 1e-7, "service_tier": "flex"}),
        ("/v1/responses", "input", {"model": "m", "instructions": "Be brief"}),
        ("/v1beta/models/m:generateContent", "contents", {}),
        ("/model/m/converse", "messages", {}),
    ],
)
def test_a_long_body_reads_the_same_however_it_is_spelt(path, key, rest):
    members = {key: MESSAGES * 400} | rest
    scanned = ask(path, members, separators=(",", ":"), ensure_ascii=False)
    with_members = ask(path, LongBody(json.dumps(members).encode(), members))
    assert ask(path, members) == with_members == scanned
    assert scanned.messages >= 800


def test_the_bytes_of_a_long_body_say_whether_its_messages_have_roles():
    sent = json.dumps(CHAT, separators=(",", ":"), ensure_ascii=False).encode()
    emptied = CHAT | {"messages": [{}, MESSAGES[1]]}
    assert ask("/v1/chat/completions", LongBody(sent, emptied)) == ask("/v1/chat/completions", sent)
    assert ask("/messages", {"model": "m", "messages": [{"role": 1}] * 2000}) is None

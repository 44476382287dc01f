"""A reply read whole, as capture reads it, and as the gateway reads the TypeScript client's skeleton."""

import json
import subprocess
from base64 import b64encode
from pathlib import Path
from typing import NamedTuple

import msgspec

from tools.npm import built, node
from turnstream.providers.http.endpoints import endpoint_at
from turnstream.providers.http.replies import Reply
from turnstream.providers.http.requests import read_request
from turnstream.web.gateway import replies

ENVELOPE = {
    "runtime_job_id": "j",
    "session_id": "s",
    "turn_id": "t",
    "generation": 0,
    "id": "r",
    "sequence": 1,
}
MESSAGES = [{"role": "user", "content": "PRIVATE-CONTENT"}]
REQUESTS = {
    "openai-chat": ("https://api.openai.com/v1/chat/completions", {"model": "m", "messages": MESSAGES}),
    "openai-responses": ("https://api.openai.com/v1/responses", {"model": "m", "input": MESSAGES}),
    "anthropic": ("https://api.anthropic.com/v1/messages", {"model": "m", "messages": MESSAGES}),
    "gemini": ("https://x.googleapis.com/v1/models/m:generateContent", {"contents": MESSAGES}),
    "bedrock": ("https://bedrock-runtime.us-east-1.amazonaws.com/model/m/converse", {"messages": MESSAGES}),
}


class Exchange(NamedTuple):
    url: str
    request: str
    body: bytes
    status: int = 200
    headers: dict = {}  # noqa: RUF012
    # The size of the pieces in which the body arrives.
    piece: int = 1 << 20


def exchange(format, records, is_stream, **more):
    url, request = REQUESTS[format]
    texts = [json.dumps(record, ensure_ascii=False).encode(errors="replace") for record in records]
    body = b"".join(b"data: %s\n\n" % one for one in texts) if is_stream else texts[0]
    return Exchange(url, json.dumps(request), body, **more)


def skeletons(exchanges):
    """What the client posts for each, as text, or None."""
    given = [one._asdict() | {"body": b64encode(one.body).decode()} for one in exchanges]
    command = [node(), Path(__file__).parent / "programs/skeletons.cjs", built()]
    return json.loads(subprocess.run(command, input=json.dumps(given).encode(), stdout=-1, check=True).stdout)


def read_skeleton(posted):
    if posted is None:
        return []
    item = msgspec.json.decode(json.dumps(ENVELOPE | json.loads(posted)), type=replies.PostedReply)
    return [event.observation for event in replies.read_posted(item)[0]]


def read_whole(one):
    """Only the last step, from a call to its observations, is the gateway's."""
    endpoint = endpoint_at(one.url.partition("?")[0])
    request = endpoint and read_request(endpoint, {}, one.request.encode())
    if not request:
        return []
    item = replies.PostedReply(**ENVELOPE, url=one.url, request=msgspec.Raw(b"{}"), status=one.status)
    reply = None
    if one.status >= 400:
        item.records = [json.loads(one.body)]
    elif request.format:
        reply = Reply(request, request.format, one.headers)
        is_events = one.body.startswith((b"data:", b"event:")) and b"\r" not in one.body
        any(
            map(reply.feed, [part + b"\n\n" for part in one.body.split(b"\n\n")] if is_events else [one.body])
        )
        reply.end()
    return [event.observation for event in replies.record(item, endpoint, request, reply)[0]]


def differences(exchanges):
    """Equal observations have equal counts and an equal cost."""
    posted = skeletons(exchanges)
    leaks = [one for one in posted if "PRIVATE-CONTENT" in (one or "")]
    assert not leaks, leaks[0]
    pairs = [(read_whole(one), read_skeleton(text)) for one, text in zip(exchanges, posted, strict=True)]
    return [
        (one.body[:2000], *pair) for one, pair in zip(exchanges, pairs, strict=True) if pair[0] != pair[1]
    ]

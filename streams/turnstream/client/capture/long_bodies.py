"""Where a request is still a dict. With that, a long body needs no scan. Only speed depends on this."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from turnstream.client.wrapping import method_of, stand_in
from turnstream.providers.http.requests import LONG_BYTES, LongBody

_CONVERSATIONS = ("messages", "input", "contents")
# An httpx request's stream keeps its `LongBody` under this attribute.
SOURCE = "_turnstream_source"


def hook(base_client: ModuleType) -> None:
    """OpenAI's and Anthropic's SDKs, which write the body themselves."""

    def build_request(client: object, *args: Any, **kwargs: Any) -> Any:
        request = build(client, *args, **kwargs)
        if len(body := getattr(request, "_content", b"")) > LONG_BYTES and args:
            members, extra = getattr(args[0], "json_data", None), getattr(args[0], "extra_json", None)
            if type(members) is dict:
                _note(request.stream, body, members | extra if type(extra) is dict else members)
        return request

    with suppress(AttributeError):
        build = method_of(base_client.BaseClient, "_build_request")
        stand_in(base_client.BaseClient, "_build_request", build_request)


def hook_httpx(httpx: ModuleType) -> None:
    """For a body that is given as `json=`."""

    def encode_json(json: Any, *args: Any, **kwargs: Any) -> Any:
        encoded = encode(json, *args, **kwargs)  # the headers and the stream
        if type(json) is dict and len(body := getattr(encoded[-1], "_stream", b"")) > LONG_BYTES:
            _note(encoded[-1], body, json)
        return encoded

    with suppress(AttributeError):
        encode = httpx._content.encode_json
        stand_in(httpx._content, "encode_json", encode_json)


def _note(stream: object, body: bytes, members: dict[str, Any]) -> None:
    # The caller may add to its conversation before the request is sent.
    copies = {key: members[key].copy() for key in _CONVERSATIONS if type(members.get(key)) is list}
    setattr(stream, SOURCE, LongBody(body, members | copies))

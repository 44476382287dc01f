"""OpenAI's and Anthropic's SDKs, which still have a request as a dict. With it, a long body needs no scan."""

from contextlib import suppress
from types import ModuleType
from typing import Any

from turnstream.client.hooking import Wrapped
from turnstream.client.wrapping import wrap

# Below this, a scan is quicker.
_LONG_BYTES = 16_384
# The request keeps its body and the dict that it was made of under this attribute.
SOURCE = "_turnstream_source"


def hook(base_client: ModuleType) -> None:
    with suppress(AttributeError):  # only speed depends on it
        wrap(base_client.BaseClient, "_build_request", _build)


def _build(build: Wrapped, _: object, args: Any, kwargs: Any) -> Any:
    request = build(*args, **kwargs)
    if len(body := getattr(request, "_content", b"")) > _LONG_BYTES and args:
        members, extra = getattr(args[0], "json_data", None), getattr(args[0], "extra_json", None)
        if type(members) is dict:
            setattr(request, SOURCE, (body, members | extra if type(extra) is dict else members))
    return request

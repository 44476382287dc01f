"""What the stand-in is asked, and what its "model" answers, whatever the API."""

import re
from dataclasses import dataclass, field

SECRET = "the-reply-that-must-not-leave"

_TOOL_RESULT = re.compile(
    rb'"role": ?"tool"|"function_call_output"|"tool_result"|"function_?[rR]esponse"|"toolResult"'
)


@dataclass(frozen=True)
class Reply:
    """How to treat one request. Without arguments it is answered well."""

    status: int = 200
    # The reply's parts are a stream's events, or the two halves of a whole body.
    # After this many the server waits for `release()`, or drops the connection; at 0, before the headers.
    stall_after: int | None = None
    cut_after: int | None = None
    # Ends a stream in good order after this many events.
    end_after: int | None = None
    chunks: int = 3
    calls_tools: bool = True
    gzip: bool = False
    input_tokens: int | None = None
    output_tokens: int | None = None
    cached_tokens: int = 0
    # Sent in place of the API's own body.
    body: bytes | None = None
    headers: dict = field(default_factory=dict)


@dataclass
class Request:
    api: str
    path: str
    headers: dict
    raw: bytes
    json: dict
    model: str | None
    streamed: bool

    @property
    def tag(self):
        """`#name#` in a prompt says whose request this is."""
        found = re.search(rb"#([\w.-]+)#", self.raw)
        return found and found[1].decode()


@dataclass
class Answer:
    """`input_tokens` includes `cached_tokens`."""

    request: Request
    reply: Reply
    id: str
    input_tokens: int
    output_tokens: int
    pieces: list
    tool_calls: list

    @property
    def model(self):
        return self.request.model

    @property
    def cached_tokens(self):
        return self.reply.cached_tokens

    @property
    def text(self):
        return "".join(self.pieces)


def answer(request, reply, number):
    """Calls every tool that is offered, all at once, and answers in text when it has their results."""
    tools = [] if _TOOL_RESULT.search(request.raw) or not reply.calls_tools else list(_tools(request.json))
    prompt = f"#{request.tag}#" if request.tag else "something"
    calls = [(f"call_{number}_{name}", name, _arguments(schema, prompt)) for name, schema in tools]
    pieces = [] if calls else [f"{SECRET} ", *["word "] * (reply.chunks - 1)]
    tokens_in = 1000 + number * 37 % 900 if reply.input_tokens is None else reply.input_tokens
    tokens_out = 20 + number * 11 % 70 if reply.output_tokens is None else reply.output_tokens
    if request.api.endswith("embeddings"):
        tokens_out = 0
    return Answer(request, reply, f"reply-{number}", tokens_in, tokens_out, pieces, calls)


def _tools(request):
    for tool in request.get("tools") or request.get("toolConfig", {}).get("tools") or ():
        declared = tool.get("functionDeclarations") or tool.get("function_declarations")
        for one in declared or [tool.get("function") or tool.get("toolSpec") or tool]:
            keys = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
            schema = next((one[key] for key in keys if key in one), one.get("inputSchema", {}).get("json"))
            yield one["name"], schema or {}


def _arguments(schema, text):
    kinds = {name: str(one.get("type")).lower() for name, one in schema.get("properties", {}).items()}
    return {name: 1 if kind in ("integer", "number") else text for name, kind in kinds.items()}

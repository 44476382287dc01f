"""The demo's turns: a small agent on OpenAI's SDK, and what its provider answers. Each teaches one rule."""

import time
from contextlib import suppress
from typing import Any, NamedTuple

import openai

from turnstream import Emitter, Turn
from turnstream.demo.provider import Answer, DemoProvider, ErrorReply

TRACE_ID = "demo-trace"
LARGE, SMALL = "o3", "o4-mini"
TOOLS = ("search", "read", "ask_subagent")
TRACED_TOOL_CALLS = 2


class Scene(NamedTuple):
    lesson: str
    replies: list[Answer | ErrorReply]
    is_streamed: bool = False


SCENES = {
    "plain-sum": Scene(
        "Two calls with two tools between them: 1,200 + 1,500 in and 80 + 120 out.",
        [Answer(1200, 80, ("search", "read")), Answer(1500, 120)],
    ),
    "resent": Scene(
        "Rate-limited twice, and the SDK sent it again by itself. A refused request is no call.",
        [ErrorReply(429, "rate_limit_exceeded"), ErrorReply(429, "rate_limit_exceeded"), Answer(900, 40)],
    ),
    "two-models": Scene(
        "A subagent's call counts too. One total, and each model's share:",
        [Answer(23_000, 200, ("ask_subagent",)), Answer(300, 20), Answer(25_000, 500)],
    ),
    "no-count": Scene(
        "One reply gave no output count, so that total is unknown. What is certain is still shown.",
        [Answer(2000, 150, ("search",)), Answer(2400, None)],
    ),
    "cut-stream": Scene(
        "The stream broke off before its counts came. The call is known; its tokens are not.",
        [Answer(700, 30)],
        is_streamed=True,
    ),
    "overflow": Scene(
        "The last call did not fit the model's window and gave no usage. Unknown is not zero.",
        [Answer(191_000, 900, ("read",)), ErrorReply(400, "context_length_exceeded")],
    ),
}


def play() -> None:
    """Runs each scene as one turn. No line of the agent reports a model call."""
    with (
        DemoProvider(reply for scene in SCENES.values() for reply in scene.replies) as provider,
        Emitter(providers={provider.host: "openai"}, context_windows={LARGE: 200_000}) as emitter,
        openai.OpenAI(
            base_url=f"http://{provider.host}/v1",
            api_key="none",
            http_client=openai.DefaultHttpxClient(trust_env=False),  # no proxy can reach loopback
        ) as client,
    ):
        for number, (job, scene) in enumerate(SCENES.items()):
            trace_id = TRACE_ID if number == 0 else None
            with (
                suppress(openai.BadRequestError),
                emitter.turn(session_id="demo", runtime_job_id=job, trace_id=trace_id) as turn,
            ):
                if scene.is_streamed:
                    _stream(client)
                else:
                    _run_agent(client, turn)


def _run_agent(client: openai.OpenAI, turn: Turn) -> None:
    messages = _question()
    tools: Any = [{"type": "function", "function": {"name": tool}} for tool in TOOLS]
    while True:
        message = (
            client.chat.completions.create(model=LARGE, messages=messages, tools=tools).choices[0].message
        )
        if not message.tool_calls:
            return
        messages.append(message)
        for call in message.tool_calls:
            assert call.type == "function"
            with turn.tool(server="files", tool=call.function.name):
                result = _run_tool(client, call.function.name)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def _run_tool(client: openai.OpenAI, tool: str) -> str | None:
    if tool == "ask_subagent":
        return client.chat.completions.create(model=SMALL, messages=_question()).choices[0].message.content
    time.sleep(0.01)
    return "tests/test_parser.py"


def _stream(client: openai.OpenAI) -> None:
    counted: Any = {"include_usage": True}
    list(
        client.chat.completions.create(model=LARGE, messages=_question(), stream=True, stream_options=counted)
    )


def _question() -> list[Any]:
    return [{"role": "user", "content": "Why does the build fail?"}]

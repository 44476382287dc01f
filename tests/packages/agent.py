"""Runs where only the client package is installed: reports a turn, and reads its summary."""

import pkgutil
from importlib import import_module

import turnstream

for module in pkgutil.walk_packages(turnstream.__path__, "turnstream."):
    import_module(module.name)

reply = {
    "id": "msg_1",
    "type": "message",
    "model": "large",
    "stop_reason": "end_turn",
    "content": [],
    "usage": {"input_tokens": 12, "output_tokens": 3},
}
with turnstream.Emitter(strict=True) as emitter, emitter.turn(session_id="s-1") as turn:
    turn.observe(reply, format="anthropic")

with turnstream.read_summaries("billing") as summaries:
    summary = next(one for one in summaries if one.runtime_job_id == turn.runtime_job_id)
print(summary.usage.input_tokens, summary.usage.output_tokens)

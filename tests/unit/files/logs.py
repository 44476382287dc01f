"""Logs as Claude Code and Codex write them. Every call takes 1,000 tokens in and 10 out unless told."""

import json
import os
import time
from datetime import UTC, datetime, timedelta

import msgspec

from tests.unit.providers.records import SECRET, claude_usage
from turnstream import accounting
from turnstream.files.options import Options
from turnstream.files.reading import read_paths
from turnstream.model.decoding import decode_event
from turnstream.model.summary import Summary

START = datetime(2026, 6, 1, 10, tzinfo=UTC)


class Lines:
    """Each line is a second later than the one before."""

    def __init__(self, seconds=0):
        self.lines, self.seconds = [], seconds

    def stamp(self):
        self.seconds += 1
        return (
            (START + timedelta(seconds=self.seconds))
            .isoformat(timespec="milliseconds")
            .replace("+00:00", "Z")
        )

    def text(self, lines=None):
        return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in self.lines[:lines])

    def save(self, path, lines=None, hours_ago=0):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(self.text(lines))
        os.utime(path, (time.time() - 3600 * hours_ago,) * 2)
        return path


class Transcript(Lines):
    def __init__(self, session="s-1", agent=None, seconds=0, old=False):
        """An `old` version writes no prompt's id and no final count."""
        super().__init__(seconds)
        self.session, self.agent, self.old, self.prompt_id = session, agent, old, None

    def add(self, **members):
        head = {"parentUuid": f"u-{self.seconds}", "isSidechain": bool(self.agent)}
        if self.agent:
            head["agentId"] = self.agent
        if members["type"] == "user" and not self.old:
            head["promptId"] = self.prompt_id
        tail = {"timestamp": self.stamp(), "uuid": f"u-{self.seconds}", "cwd": f"/{SECRET}"}
        self.lines.append(head | members | tail | {"sessionId": self.session, "version": "2.1.159"})
        return self

    def user(self, content, **more):
        return self.add(type="user", message={"role": "user", "content": content}, **more)

    def prompt(self, id):
        self.prompt_id = id
        return self.user(SECRET)

    def result(self, text=SECRET * 200, **details):
        block = {"tool_use_id": "toolu_1", "type": "tool_result", "content": text}
        return self.user([block], toolUseResult={"stdout": text, **details})

    def reply(self, id, stop="tool_use", text=SECRET, model="claude-sonnet-4-5", **usage):
        """Two lines, of which the first has a placeholder for its output."""
        last = (
            {"type": "tool_use", "input": {"command": text}}
            if stop == "tool_use"
            else {"type": "text", "text": text}
        )
        for block, is_final in (({"type": "thinking", "thinking": text}, False), (last, not self.old)):
            counts = claude_usage(100, 10 if is_final else 1, 900, 0, service_tier="standard") | usage
            message = {"model": model, "id": f"msg_{id}", "type": "message", "role": "assistant"}
            message |= {"content": [block], "stop_reason": stop if is_final else None, "usage": counts}
            self.add(message=message, requestId=f"req_{id}", type="assistant")
        return self

    def done(self):
        return self.add(type="system", subtype="turn_duration")

    def turn(self, id):
        """Of two calls."""
        return self.prompt(id).reply(f"{id}-1").result().reply(f"{id}-2", "end_turn").done()

    def resumed(self, session):
        copy = Transcript(session, seconds=self.seconds + 100, old=self.old)
        copy.lines = [line | {"sessionId": session} for line in self.lines]
        return copy


def dated(number):
    return f"019d{number:04x}-0000-7000-8000-000000000000"


class Rollout(Lines):
    def __init__(self, thread=1, seconds=0, **meta):
        super().__init__(seconds)
        self.calls = 0
        self.add("session_meta", id=dated(thread), cwd=f"/{SECRET}", model_provider="openai", **meta)
        self.settings = {"model": "gpt-5.4", "service_tier": None}

    def add(self, kind, **payload):
        self.lines.append({"timestamp": self.stamp(), "type": kind, "payload": payload})
        return self

    def event(self, type, **more):
        return self.add("event_msg", type=type, **more)

    def count(self):
        def used(calls):
            counts = {
                "input_tokens": 1000,
                "cached_input_tokens": 900,
                "output_tokens": 10,
                "total_tokens": 1010,
            }
            return {key: calls * tokens for key, tokens in counts.items()}

        info = {
            "total_token_usage": used(self.calls),
            "last_token_usage": used(1),
            "model_context_window": 4000,
        }
        return self.event("token_count", info=info if self.calls else None)

    def start(self, number):
        if self.settings:
            self.event("thread_settings_applied", thread_settings=self.settings)
        self.event("task_started", turn_id=dated(number)).add("turn_context", model="gpt-5.4", cwd=SECRET)
        return self.event("user_message", message=SECRET).count()

    def call(self, item="function_call"):
        self.calls += 1
        self.add("response_item", type=item, arguments=SECRET).count()
        return self.add("response_item", type="function_call_output", output=SECRET * 200)

    def done(self):
        return self.event("task_complete", last_agent_message=SECRET)

    def turn(self, number):
        """Of two calls."""
        return self.start(number).call().call().done()

    def forked(self, thread, **meta):
        fork = Rollout(thread, self.seconds, forked_from_id=self.lines[0]["payload"]["id"], **meta)
        fork.lines += [line | {"timestamp": fork.lines[0]["timestamp"]} for line in self.lines]
        fork.calls = self.calls
        return fork


class Reading:
    """What the commands make of paths. Checks that every event is valid and holds no content."""

    def __init__(self, format, *paths, memory=None, **options):
        self.problems, self.notes = [], []
        options = Options(tuple(format.split()), time.time_ns() // 1_000_000, **options)
        records = [one for _, one in read_paths(list(paths), options, self, lambda _: None, memory)]
        self.read_summaries = [one for one in records if isinstance(one, Summary)]
        self.events = [one for one in records if not isinstance(one, Summary)]
        for event in self.events:
            assert decode_event(msgspec.json.encode(event)) == event
        assert SECRET not in repr((self.events, self.problems, self.notes))

    def report(self, line, reason, detail):
        self.problems.append((*line, detail))

    def skip(self, name, why):
        self.problems.append((name, why))

    def note(self, text):
        self.notes.append(text)

    @property
    def summaries(self):
        return sorted(account(self.events).summaries, key=lambda one: one.started_at or 0)

    @property
    def seen(self):
        """Each turn's calls, and its least input and output."""
        return list(map(at_least, self.summaries))


def account(events):
    arrivals = [(event.runtime_job_id.encode(), event, None, None) for event in events]
    result = accounting.apply(accounting.MemoryTurns(), arrivals, accounting.Rules(1, 1, 2, "off"), None, 1)
    assert not result.refusals
    return result


def at_least(summary):
    entries = summary.observed_by_model
    sums = (sum(getattr(one.usage, key) or 0 for one in entries) for key in ("input_tokens", "output_tokens"))
    return sum(one.call_count for one in entries), *sums

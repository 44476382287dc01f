"""The seeded mix of turns, with the ways that need the agent SDKs, Celery and RQ as well."""

import asyncio
import threading

import pytest
from claude_agent_sdk import ClaudeSDKClient
from openai_codex import Codex

from tests.frameworks.agent_sdks import claude_options, codex_config
from tests.frameworks.workers import JOBS, celery_worker, rq_worker
from tests.support.mixed_turns import Ways, check_mix
from tests.support.stand_in import Reply


class AllWays(Ways):
    IN_A_CHILD = (*Ways.IN_A_CHILD, "celery", "rq")
    UNREAD = (*Ways.UNREAD, "claude", "codex")

    def __init__(self, stack, emitter, provider, folder):
        super().__init__(stack, emitter, provider, folder)
        self._celery = stack.enter_context(celery_worker(self.app, self.redis_server))
        self._rq = stack.enter_context(
            rq_worker(self.app, self.redis_server, "--worker-class", "rq.SimpleWorker")
        )
        (home := folder / "home").mkdir()
        self._codex = stack.enter_context(Codex(codex_config(provider, home)))
        self._claude_options, self._claudes = claude_options(provider, home), threading.Semaphore(2)

    def celery(self, tag):
        self._celery.send_task("ask", [self._url, f"{tag}.child"], ignore_result=True)

    def rq(self, tag):
        self._rq.enqueue(f"{JOBS}.ask", self._url, f"{tag}.child")

    def codex(self, tag):
        self._codex.thread_start(model="gpt-5", ephemeral=True).run(f"#{tag}#")

    def claude(self, tag):
        async def run():
            async with ClaudeSDKClient(self._claude_options) as client:
                await client.query(f"#{tag}#")
                async for _ in client.receive_response():
                    pass

        with self._claudes:
            asyncio.run(run())


@pytest.mark.timeout(900)
def test_2000_turns(app, provider, redis_server, tmp_path, monkeypatch):
    provider.decide = lambda _: Reply(calls_tools=False)
    monkeypatch.setattr(AllWays, "app", app, raising=False)
    monkeypatch.setattr(AllWays, "redis_server", redis_server, raising=False)
    check_mix(AllWays, 2000, app, provider, tmp_path)

import asyncio
import threading
from types import SimpleNamespace

from aiohttp import ClientSession
from prometheus_client import CollectorRegistry

from turnstream import metrics
from turnstream.local import free_port
from turnstream.runtime import source, web
from turnstream.runtime.app import App
from turnstream.settings import Settings


class Stalling(source.SourceChannel):
    is_ready = True
    blocked = frozenset()

    def __init__(self, app):
        super().__init__(app, "the-group", "topic")
        self.may_go_on = threading.Event()

    def step(self):
        assert self.may_go_on.wait(60)
        return ["batch"]

    def release(self): ...


def test_health_fails_while_the_loop_is_stuck_and_only_then(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(source, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(metrics, "REGISTRY", CollectorRegistry())
    settings = Settings.load(web_port=free_port())

    async def health():
        async with (
            ClientSession() as client,
            client.get(f"http://127.0.0.1:{settings.web_port}/healthz") as got,
        ):
            return got.status, await got.text()

    async def watch():
        stalling = Stalling(App(settings))
        async with web.serving_probes(settings, [stalling]):
            batch = asyncio.ensure_future(anext(stalling))
            now[0] = source.STUCK_SECONDS
            seen = [await health()]
            now[0] += 1
            seen.append(await health())
            stalling.may_go_on.set()
            await batch
            seen.append(await health())
            await stalling.close()
        return seen

    assert asyncio.run(watch()) == [(200, "ok\n"), (503, "stuck: the-group\n"), (200, "ok\n")]

"""Fixtures for tests of capture: a stand-in provider, and an Emitter whose turns are accounted in memory."""

import asyncio
import inspect

import pytest

from tests.support.recorded import Recorded
from tests.support.stand_in import SECRET, StandIn

MESSAGES = [{"role": "user", "content": SECRET}]


@pytest.fixture
def provider(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with StandIn() as provider:
        yield provider


@pytest.fixture
def emitter():
    with Recorded() as emitter:
        yield emitter
    assert SECRET not in repr([emitter.events(), emitter.warnings])


def run_turn(emitter, work):
    """The summary of a turn around a function, which may be async."""

    async def run():
        with emitter.turn(session_id="s") as turn:
            await work()
        return turn

    if inspect.iscoroutinefunction(work):
        turn = asyncio.run(run())
    else:
        with emitter.turn(session_id="s") as turn:
            work()
    return emitter.summary(turn)


async def arrival(provider, count):
    """Waits until the provider has had this many requests."""
    async with asyncio.timeout(60):
        while len(provider.requests) < count:  # noqa: ASYNC110 - the server's threads set no event
            await asyncio.sleep(0.002)

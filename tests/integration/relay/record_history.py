"""Records a new stored format's history: `python -m tests.integration.relay.record_history`.

The files of earlier formats stay as they are.
"""

import asyncio
import tempfile
from pathlib import Path

from tests.integration.relay.test_workflow import Trace, serving, until
from turnstream.local import Temporal
from turnstream.relay.signals import FORMAT
from turnstream.settings import Settings


class EagerToContinue(Temporal):
    def __init__(self, folder):
        super().__init__(folder)
        self._options += ["--dynamic-config-value", "limit.historyCount.suggestContinueAsNew=16"]


async def record(address):
    settings = Settings.load(
        temporal_host=address,
        temporal_namespace="default",
        temporal_task_queue="turnstream",
        trajectory_idle_seconds=4,
    )
    trace = await Trace.of(settings)
    await trace.send(*range(15))

    async def has_continued():
        return await trace.count("TIMER_STARTED") == 1

    async with serving(settings):
        await until(has_continued)
        await trace.repeat(14)
        await trace.send(15)
        await trace.handle.result()
    return (await trace.handle.fetch_history()).to_json()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, EagerToContinue(Path(folder)) as server:
        history = asyncio.run(record(server.address))
    with Path(__file__).with_name(f"history-format-{FORMAT}.json").open("x") as file:
        print(history, file=file)

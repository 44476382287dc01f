"""A Redis server."""

from pathlib import Path

from turnstream.local.ports import HOST, free_port
from turnstream.local.process import Process
from turnstream.local.programs import program


class Redis(Process):
    """Keeps its port, and its data in `folder`, over restarts."""

    def __init__(self, folder: Path) -> None:
        super().__init__("Redis", (), log=folder / "redis.log")
        self._folder = folder
        self._port = free_port()
        self.address = f"{HOST}:{self._port}"
        self.url = f"redis://{self.address}/0"

    def launch(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self.command = [
            program("redis-server"),
            *("--bind", HOST, "--port", str(self._port)),
            # The append-only file, unlike a snapshot, survives a kill.
            *("--dir", str(self._folder), "--appendonly", "yes", "--save", ""),
        ]
        super().launch()

    def wait_ready(self) -> None:
        self.wait_until(lambda: "Ready to accept connections" in self.output())

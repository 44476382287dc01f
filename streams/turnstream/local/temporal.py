"""Temporal's development server."""

from pathlib import Path

from turnstream.local.ports import HOST, free_port
from turnstream.local.process import Process
from turnstream.local.programs import program


class Temporal(Process):
    """Serves the namespace `default`. Keeps its port, and its data in `folder`, over restarts."""

    def __init__(self, folder: Path, *, ui: bool = False, port: int | None = None) -> None:
        super().__init__("Temporal", (), log=folder / "temporal.log")
        port = port or free_port()
        self._folder = folder
        self.address = f"{HOST}:{port}"
        self.ui_url: str | None = None
        self._options = [f"--ip={HOST}", f"--port={port}", f"--db-filename={folder / 'temporal.db'}"]
        if ui:
            ui_port = free_port()
            self.ui_url = f"http://{HOST}:{ui_port}"
            self._options.append(f"--ui-port={ui_port}")
        else:
            self._options.append("--headless")

    def launch(self) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        self.command = [program("temporal", "temporalio-cli"), "server", "start-dev", *self._options]
        super().launch()

    def wait_ready(self) -> None:
        # It prints its addresses once it has started.
        self.wait_until(lambda: "Server: " in self.output())

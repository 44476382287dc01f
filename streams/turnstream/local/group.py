"""Services that start and stop as one."""

from collections.abc import Sequence

from turnstream.local.process import Service


class Group(Service):
    """Its members start side by side, and stop in reverse order."""

    def __init__(self, members: Sequence[Service]) -> None:
        self._members = members

    def launch(self) -> None:
        for member in self._members:
            member.launch()

    def wait_ready(self) -> None:
        for member in self._members:
            member.wait_ready()

    def stop(self) -> None:
        for member in reversed(self._members):
            member.stop()

    def kill(self) -> None:
        for member in reversed(self._members):
            member.kill()

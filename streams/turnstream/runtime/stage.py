"""What sets one stateful agent apart from another."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Stage:
    """The names are stored, in Kafka and on disk, so a stage may never change them."""

    group: str
    """Also names the folder `<group>.member`, and the transactional id `<group>.<member id>`."""
    input_topic: str
    changelog_topic: str
    output_topics: tuple[str, ...]
    """All that its agent writes to, besides its input."""
    hold_seconds: float
    """How long after an assignment or an outage no deadline fires, while producers deliver what they held."""
    is_optional: bool = False
    """It starts only once someone has created its input topic, and a missing permission ends no worker."""

    def transactional_id(self, member_id: str) -> str:
        return f"{self.group}.{member_id}"

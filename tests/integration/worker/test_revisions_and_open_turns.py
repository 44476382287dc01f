from tests.support.cluster import Topics
from tests.support.events import outcome, priced
from tests.support.waiting import wait_for
from turnstream import read_revisions, read_summaries
from turnstream.kafka.framing import AvroReader
from turnstream.kafka.scanning import scan
from turnstream.kafka.schemas import packaged
from turnstream.model.figures import figures_of

CALL = 450_000


def test_a_turn_is_shown_while_it_is_open_and_a_late_call_revises_it(environment, workers):
    app = Topics(environment)
    reader = AvroReader(app.settings, packaged("TurnUsage"))

    def written():
        values = [one.value() for some in scan(app.settings, app.settings.open_turns_topic) for one in some]
        return [value and reader.read(value)["cost_at_least_nano_usd"] for value in values]

    app.send([priced("j", "a")])
    # No deadline fires within one grace of the start, and showing must not wait for that.
    workers(environment, grace_seconds=3600, live_seconds=0.1)
    wait_for(lambda: written() == [CALL], "the open turn")
    app.send([priced("j", "b")])
    wait_for(lambda: written() == [CALL, 2 * CALL], "its change")
    app.send([outcome("j", 2), priced("j", "c", uncounted=True)])
    (reject,) = app.wait("rejects", 1)
    wait_for(lambda: written() == [CALL, 2 * CALL, None], "its deletion")

    where = {"brokers": app.settings.brokers, "app_id": app.settings.app_id, "follow": False}
    (summary,) = read_summaries(f"{app.settings.app_id}-summaries", **where)
    (revision,) = read_revisions(f"{app.settings.app_id}-revisions", **where)
    assert (reject["reason"], revision.id, revision.target) == ("late", "j/late/c", summary.id)
    assert revision.lines[0].period_start <= revision.occurred_at <= revision.revised_at
    figures = figures_of(summary, [revision])
    assert (summary.cost_nano_usd, figures.exact("cost"), figures.at_least["cost"]) == (
        2 * CALL,
        None,
        3 * CALL,
    )

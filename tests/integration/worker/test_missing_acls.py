"""An upgrade on a secured cluster, where nobody has yet granted the topics of revisions and open turns."""

import pytest

from tests.integration.monitoring.test_secured import App, broker, documented_acls  # noqa: F401
from tests.support.cluster import Topics
from tests.support.events import observation, turn

pytestmark = pytest.mark.chaos


@pytest.mark.parametrize("may_describe", [False, True])
def test_a_worker_names_the_topics_that_it_may_not_write_to_and_nothing_is_lost(
    broker,  # noqa: F811
    workers,
    may_describe,
):
    app = App(broker)
    topics = Topics(app.as_administrator)
    names = "APP.revisions", "APP.open-turns"
    missing = {("worker", "Write", "Topic", name) for name in names}
    assert missing < set(documented_acls())
    app.grant([acl for acl in documented_acls() if acl[0] != "worker" or acl[3] not in names])
    if may_describe:
        app.grant([("worker", "Describe", "Topic", name) for name in names])
    topics.send([*turn("j"), observation("j", "late")])
    worker = workers(app.as_user("worker"))
    assert worker.wait(60) == 2
    (line,) = worker.log().splitlines()
    assert f"grant Write on {app.id}.revisions and {app.id}.open-turns" in line

    app.grant(missing)
    worker.start()
    assert (len(topics.summaries(1)), len(topics.wait("revisions", 1))) == (1, 1)

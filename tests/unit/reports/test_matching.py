from datetime import timedelta

from tests.support.store import late_call
from tests.support.summaries import START, priced_turn, summaries_of
from turnstream.kafka.avro_tables import table_of
from turnstream.reports.matching import SummaryFilter
from turnstream.reports.query import Query
from turnstream.store.contents import SCHEMAS


def test_summaries_at_hand_and_their_lines_are_chosen_as_the_store_would():
    later = START + timedelta(days=1)
    turns = [priced_turn(job, labels={"customer": job}) for job in "ab"] + [priced_turn("c", at=later)]
    _, b, c = summaries = [summary for events in turns for summary in summaries_of(events)]
    table = table_of(summaries, SCHEMAS["summaries"])
    assert SummaryFilter(Query.parse(where=["customer:b", "customer:"])).mask(table).to_pylist() == [
        False,
        True,
        True,
    ]
    revisions = table_of([late_call(b, "x", c.lines, later)], SCHEMAS["revisions"])
    assert sorted(SummaryFilter(Query(since=later)).fitting_lines(table, revisions)) == [(1, 1), (2, 0)]

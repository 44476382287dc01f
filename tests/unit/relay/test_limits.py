from turnstream.relay.workflow import CARRIED_IDS
from turnstream.runtime.at_least_once import BATCH_RECORDS, WINDOW_RECORDS
from turnstream.runtime.backoff import pause_after


def test_a_run_hands_on_more_ids_than_a_crash_can_repeat():
    assert CARRIED_IDS >= WINDOW_RECORDS + BATCH_RECORDS


def test_pauses_grow_to_a_limit_however_long_an_outage_lasts():
    assert pause_after(1) < pause_after(3) < pause_after(5) < pause_after(10**6) <= 5

"""What a published figure rests on: the load, the check of the totals, and the timed window."""

import hashlib
import json

from bench import workload
from bench.checking import flaws_of
from bench.loads import Closing
from bench.meter import SPEED, Sample, drift, rates, steady
from bench.report import Report

EXPECTED = {"a": Closing(0, 5, (2, 30)), "b": Closing(1, 9, (1, 10))}
A, B = ("a", (2, 30)), ("b", (1, 10))


def test_the_default_load_does_not_change():
    text = json.dumps(list(workload.events(50_000)))
    assert hashlib.sha256(text.encode()).hexdigest()[:16] == "73e7fe99627359f6"


def test_doubled_wrong_and_missing_summaries_are_found():
    assert flaws_of([B, A], EXPECTED) == {}
    assert flaws_of([A, B, A], EXPECTED) == {"doubled": 1}
    assert flaws_of([A, ("b", (1, None)), ("c", (1, 10))], EXPECTED) == {"wrong": 2}
    assert flaws_of([A], EXPECTED) == {"missing": 1}


def test_a_run_that_was_cut_short_owes_every_turn_that_it_committed():
    assert flaws_of([A], EXPECTED, committed={0: 6, 1: 9}) == {}
    assert flaws_of([A], EXPECTED, committed={0: 6, 1: 10}) == {"missing": 1}


def test_a_slow_start_and_an_idle_last_commit_are_not_timed():
    commits = [(0, 0), (20, 100), (25, 400), (26, 700), (27, 1000), (40, 1010)]
    window = steady([Sample(at, at, done) for at, done in commits])
    assert rates(window[0], window[-1])[SPEED] == 300
    assert drift(window) == 1


def test_an_engine_that_is_still_warming_up_shows_as_drift():
    assert drift([Sample(0, 0, 100), Sample(1, 1, 200), Sample(2, 2, 400)]) == 2


def test_a_target_is_judged_on_medians_and_fails_only_well_below_the_documented_figure():
    report = Report("method", {"lead": 2.3, "greater lead": 2.4, "memory": 100})
    for ours, theirs in ((190, 100), (900, 100), (150, 100)):
        report.add("ours", {SPEED: ours})
        report.add("theirs", {SPEED: theirs})
    report.target("not selected", report.ratio("ours", "absent", SPEED), "at least", 2)
    report.target("lead", report.ratio("ours", "theirs", SPEED), "at least", 2)
    report.target("memory", 124, "under", 50)
    assert report.is_met
    report.target("greater lead", report.ratio("ours", "theirs", SPEED), "at least", 2)
    assert not report.is_met


def test_a_wrong_output_fails_whatever_is_documented():
    report = Report("method", {"wrong turns": 5})
    report.target("wrong turns", 1, "at most", 0)
    assert not report.is_met

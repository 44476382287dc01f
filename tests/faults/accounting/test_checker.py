"""The checker must be able to fail."""

import copy
from signal import SIGKILL

from tests.faults.accounting.checker import Checker


def kinds_of_flaw(scene, source, output):
    return {flaw.partition(":")[0] for flaw in Checker(scene.settings, source, output).flaws}


def test_it_fails_an_at_least_once_worker(scene):
    traffic = scene.flow()
    traffic.burst(1000)
    worker = scene.worker("--at-least-once")
    scene.spring(worker, "changes-sent", SIGKILL)
    worker.start()
    flaws = Checker(scene.settings, *scene.evidence()).flaws
    assert any(flaw.startswith("summaries: 2 for") for flaw in flaws)


def test_it_passes_a_calm_run_and_notices_each_kind_of_tampering(scene):
    scene.flow(route=lambda rng, job: {"key": job if job != "job-1-1" else "elsewhere"}).burst(1000)
    worker = scene.worker(grace_seconds=2)
    scene.until(lambda: worker.is_ready() and scene.shown(), "an open turn to be shown")
    source, output = scene.evidence()
    assert kinds_of_flaw(scene, source, output) == set()
    job, other = b"job-1-2", b"job-1-3"

    late = next(key for key, values in output.revisions.items() if values)
    shown = next(key for key, values in output.open_turns.items() if values)

    def rejects(output, reason):
        return [reject for reject in output.rejects if reject["reason"] == reason]

    for kind, tamper in [
        ("summaries", lambda _, output: output.summaries.pop(job)),
        ("summary", lambda _, output: output.summaries.update({job: output.summaries[other]})),
        ("output", lambda source, _: source.arrivals.pop(job)),
        ("revisions", lambda _, output: output.revisions[late].pop()),
        ("revisions", lambda _, output: output.revisions[late].append(output.revisions[late][0])),
        ("open turns", lambda _, output: output.open_turns[shown].pop()),
        ("open turns", lambda _, output: output.open_turns[shown].append(output.open_turns[shown][0])),
        ("open turns", lambda _, output: output.open_turns[shown].insert(0, output.summaries[shown][0])),
        ("feed", lambda _, output: output.feed[job].reverse()),
        ("feed", lambda _, output: output.feed[job].append(output.feed[job][0])),
        ("rejects", lambda _, output: output.rejects.append(rejects(output, "late")[0])),
        ("rejects", lambda _, output: output.rejects.remove(rejects(output, "invalid")[0])),
        ("forwarding", lambda source, _: source.forwarded.append(source.forwarded[0])),
        ("table", lambda _, output: output.table[0].popitem()),
        ("store", lambda _, output: output.stores[0][0].popitem()),
    ]:
        tampered = copy.deepcopy((source, output))
        tamper(*tampered)
        assert kind in kinds_of_flaw(scene, *tampered)

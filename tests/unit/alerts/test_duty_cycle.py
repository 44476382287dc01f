from types import SimpleNamespace

import pytest

from turnstream.alerts import duty_cycle


@pytest.mark.parametrize(("takes", "due_at"), [(0.01, 2), (3, 30)])
def test_a_job_waits_for_its_period_or_its_share_whichever_is_longer(monkeypatch, takes, due_at):
    clock = SimpleNamespace(now=0, monotonic=lambda: clock.now)
    monkeypatch.setattr(duty_cycle, "time", clock)
    cycle = duty_cycle.DutyCycle(0.1, 2)
    assert cycle.is_due
    with cycle.running():
        clock.now = takes
    clock.now = due_at - 0.01
    assert not cycle.is_due
    clock.now = due_at + 0.01
    assert cycle.is_due

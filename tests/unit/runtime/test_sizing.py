import pytest

from turnstream.runtime.sizing import TransactionSize

TIMEOUT = 10


def commits(size, seconds_for, held=64, backlog=100_000, count=40):
    """Each commit's seconds, partitions and records, over a link that takes `seconds_for` them."""
    seen = []
    for _ in range(count):
        taken = min(size.partitions, held), min(size.records, backlog)
        seconds = seconds_for(*taken)
        size.learn(min(seconds, TIMEOUT), *taken, held=held, failed=seconds > TIMEOUT)
        seen.append((seconds, *taken))
    return seen


def test_a_near_broker_soon_gets_every_partition_and_record_at_once():
    assert commits(TransactionSize(TIMEOUT), lambda *_: 0.05, held=256)[5][1:] == (256, 100_000)


@pytest.mark.parametrize("held", [64, 256, 1000])
def test_at_a_round_trip_of_70_ms_no_commit_times_out(held):
    size = TransactionSize(TIMEOUT)
    seen = commits(size, lambda partitions, _: 0.07 * (3 * partitions / size.writers / 5 + 3), held)
    assert max(seconds for seconds, *_ in seen) < TIMEOUT / 2
    assert (size.writers, seen[-1][1]) == (4, pytest.approx(max(64, held / 4), rel=0.2))
    commits(size, lambda *_: 0.05, held, count=1)
    assert size.writers == 1


@pytest.mark.parametrize(
    "seconds_for",
    [lambda _, records: records / 50, lambda partitions, _: 3 * partitions],
    ids=["narrow-link", "long-link"],
)
def test_what_timed_out_gets_smaller_until_it_commits_and_grows_once_the_link_is_good(seconds_for):
    size = TransactionSize(TIMEOUT)
    seen = commits(size, seconds_for)
    assert seen[0][0] > TIMEOUT
    assert max(seconds for seconds, *_ in seen[5:]) < TIMEOUT
    assert commits(size, lambda *_: 0.05, count=12)[-1][1:] == (64, 100_000)


def test_a_commit_that_fails_at_once_says_nothing_of_the_size():
    size = TransactionSize(TIMEOUT)
    size.learn(0.01, 1, 1, held=64, failed=True)
    assert vars(size) == vars(TransactionSize(TIMEOUT))


def test_small_commits_between_the_attempts_do_not_bring_back_what_timed_out():
    size, attempts = TransactionSize(TIMEOUT), []
    for _ in range(6):
        attempts += commits(size, lambda _, records: records / 50, count=1)
        commits(size, lambda *_: 0.05, backlog=3, count=5)
    assert attempts[0][0] > TIMEOUT > attempts[-1][0]

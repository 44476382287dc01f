import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.unit.runtime.notes import Note, commit, state_over
from turnstream.runtime.store import Checkpoint, StoreError

KEYS = [b"%d" % number for number in range(6)]
CHANGES = st.dictionaries(st.sampled_from(KEYS), st.none() | st.builds(Note, st.text(max_size=2)))


@settings(max_examples=30, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(CHANGES, st.sampled_from(["go on", "commit", "abort"]))), st.integers(0, 6))
def test_it_reads_like_a_dict_through_commits_aborts_and_evictions(store, steps, cached_notes):
    store.write(dict.fromkeys(KEYS), {}, Checkpoint("topic", 0, 0.0))
    state, model, saved = state_over(store, cached_notes), {}, {}
    for changes, ending in steps:
        state.changes |= changes
        model = {key: note for key, note in (model | changes).items() if note}
        if ending == "commit":
            commit(state)
            saved = model
        elif ending == "abort":
            state, model = state_over(store, cached_notes), saved
        assert list(map(state.load, KEYS)) == list(map(model.get, KEYS))
        assert sorted(state) == sorted(model)


def test_a_commit_has_one_record_for_each_changed_key(store):
    state = state_over(store)
    for text in "abc":
        state[b"kept"] = state[b"gone"] = Note(text)
    del state[b"gone"]
    assert commit(state) == {b"kept": b'{"text":"c","deadline":null}', b"gone": None}
    assert commit(state) == {}


def test_the_cache_is_bounded_and_keeps_the_latest(store):
    state = state_over(store, cached_notes=10)
    for number in range(100):
        state[b"%d" % number] = Note("text")
        commit(state)
    assert state.load(b"99")
    assert state.loaded_bytes == 0
    assert all(state.load(b"%d" % number) for number in range(100))
    assert state.loaded_bytes >= 90 * len(store.get(b"0"))


def test_only_a_values_current_deadline_counts(store):
    state = state_over(store)
    state.update({key: Note("text", 1000) for key in (b"due", b"renewed", b"renewed just now", b"deleted")})
    commit(state)
    state.changes |= {b"renewed": Note("text", 9000), b"deleted": None}
    commit(state)
    state[b"renewed just now"] = Note("text", 9000)
    assert list(state.due(1000)) == [b"due"]
    commit(state)
    assert set(state.due(9000)) == {b"renewed", b"renewed just now"}


def test_a_due_value_that_is_stored_again_comes_due_again(store):
    state = state_over(store)
    state[b"put off"] = Note("text", 1000)
    for _ in range(3):
        commit(state)
        due = state.due(1000)
        assert list(due) == [b"put off"]
        state.changes |= due


def test_the_tally_is_committed_with_the_values(store):
    state = state_over(store)
    state.tally["open"] += 2
    assert state.committed_tally == state_over(store).tally == {}
    commit(state)
    assert state.committed_tally == state_over(store).tally == {"open": 2}


def test_a_failed_read_is_noted_and_does_not_reach_the_agent(store):
    state = state_over(store)
    store.close()
    assert state.load(b"a") is None
    assert isinstance(state.failure, StoreError)


@pytest.mark.parametrize(
    ("text", "most_due", "largest_part"), [("x" * 100_000, 2000, 42), ("x", 7, 7)], ids=["bytes", "keys"]
)
def test_values_that_are_due_come_in_bounded_parts_and_none_is_forgotten(store, text, most_due, largest_part):
    state = state_over(store, cached_notes=0)
    state.most_due = most_due
    state.update({b"%d" % number: Note(text, 5000) for number in range(100)})
    commit(state)
    parts = []
    while due := state.due(5000):
        parts.append(len(due))
        for key in due:
            del state[key]
        commit(state)
    assert sum(parts) == 100
    assert max(parts) <= largest_part + 1  # the newest value stays in the cache

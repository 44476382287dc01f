import os
import shutil
from contextlib import closing

import duckdb
import msgspec
import pytest

from tests.support.store import FilledStore, plain_sums
from tests.support.summaries import priced_turn, summaries_of, varied_events
from turnstream.errors import BadQuery
from turnstream.model.summary import TurnUsage, with_millis
from turnstream.store import tables
from turnstream.store.contents import Coverage
from turnstream.store.database import StoreUnavailable


def tokens(store, *by):
    return [(row["turns"], row["input_tokens_at_least"]) for row in store.sums(*by)]


def test_a_repeated_id_keeps_its_first_summary_until_that_leaves_the_topic(store):
    store.add_turns(priced_turn("a", 1), priced_turn("b", 10), priced_turn("a", 100))
    store.add_turns(priced_turn("a", 1000), priced_turn("b", 10_000))
    assert tokens(store) == tokens(store, "model") == [(2, 11)]
    store.add([], starts={0: 1})
    assert tokens(store) == tokens(store, "model") == [(2, 110)]
    store.add([], starts={0: 4})
    assert tokens(store) == tokens(store, "model") == [(1, 10_000)]


def test_another_topic_replaces_everything(store):
    store.add_turns(priced_turn("a", 1, labels={"old": "x"}), topic_id="one")
    store.forget("summaries", store.coverage("summaries"))
    store.add_turns(priced_turn("a", 10, labels={"new": "x"}), topic_id="two")
    assert tokens(store, "label.new") == [(1, 10)]
    assert store.contents.label_names == ["new"]


def test_a_writer_that_has_lost_track_writes_nothing(store):
    store.add_turns(priced_turn("a"))
    with pytest.raises(StoreUnavailable):
        store.advance("summaries", Coverage(), Coverage(positions={0: 7}))
    assert store.coverage("summaries").positions == {0: 1}


def overwrite(file, start, length):
    with file.open("r+b") as opened:
        opened.seek(start)
        opened.write(b"\xa5" * length)


HARMS = {
    "deleted": lambda file, _: file.unlink(),
    "emptied": lambda file, _: file.write_bytes(b""),
    "cut short": lambda file, _: os.truncate(file, 20_000),
    "no header": lambda file, _: overwrite(file, 0, 12_288),
    "no blocks": lambda file, _: overwrite(file, 12_288, file.stat().st_size),
    "another layout": lambda _, monkeypatch: monkeypatch.setattr(tables, "DEFINITION", "other"),
}


@pytest.mark.parametrize("harm", [None, *HARMS])
def test_a_file_in_doubt_is_started_anew(tmp_path, monkeypatch, harm):
    with closing(FilledStore(tmp_path / "store")) as store:
        store.add_turns(priced_turn("a", 5))
    if harm:
        HARMS[harm](tmp_path / "store" / "usage.duckdb", monkeypatch)
    with closing(FilledStore(tmp_path / "store")) as store:
        assert store.coverage("summaries").positions == ({} if harm else {0: 1})
        assert tokens(store) == [(0, 0) if harm else (1, 5)]


def test_damage_that_only_a_question_finds_gives_no_answer_and_then_a_new_store(tmp_path):
    file = tmp_path / "store" / "usage.duckdb"
    with closing(FilledStore(file.parent)) as store:
        store.add(summaries_of(varied_events(4000)))
    with duckdb.connect(file) as database:
        blocks = "SELECT block_id FROM pragma_storage_info('{}') WHERE block_id >= 0"
        ((block,),) = database.execute(
            f"{blocks.format('lines')} AND column_name = 'session_id' "
            f"EXCEPT {blocks.format('contents')} LIMIT 1"
        ).fetchall()
    overwrite(file, 12_288 + block * 262_144 + 100, 64)
    with closing(FilledStore(file.parent)) as store:
        assert store.coverage("summaries").positions
        with pytest.raises(StoreUnavailable, match="damaged"):
            store.sums("session")
        assert store.coverage("summaries") == Coverage()


def test_a_file_deleted_while_open_is_started_anew(store, tmp_path):
    store.add_turns(priced_turn("a"))
    shutil.rmtree(tmp_path / "store")
    assert store.coverage("summaries") == Coverage()
    store.add_turns(priced_turn("b", 7))
    assert tokens(store) == [(1, 7)]


def test_a_question_that_takes_too_long_is_stopped(store):
    with pytest.raises(BadQuery, match="too large"), store.snapshot(seconds=0.3) as snapshot:
        snapshot.cursor.execute("SELECT sum(hash(range)) FROM range(1e13::BIGINT)").fetchall()


def test_a_batch_of_several_row_groups_keeps_its_order_and_its_lines(store, monkeypatch):
    monkeypatch.setattr(tables, "ROW_GROUP", 64)
    summaries = summaries_of(varied_events(4000))
    store.add(summaries)
    stored = store.ask(lambda snapshot: snapshot.rows("FROM turns ORDER BY row"))
    assert len(stored) > 3 * 64
    assert [with_millis(msgspec.convert(one, TurnUsage)) for one in stored] == summaries
    assert store.sums("model") == plain_sums(summaries, ["model"])


def test_a_folder_may_have_a_quote_in_its_name(tmp_path):
    for _ in range(2):
        with closing(FilledStore(tmp_path / "it's a store")) as store:
            store.add_turns(priced_turn("a", 5))
    assert store.contents.sources["summaries"].positions == {0: 2}


def test_duckdb_can_fetch_no_extension(store):
    with store.snapshot() as snapshot:
        settings = snapshot.rows(
            "SELECT value FROM duckdb_settings() WHERE name IN "
            "('autoinstall_known_extensions', 'autoload_known_extensions', 'enable_external_access')"
        )
    assert settings == [{"value": "false"}] * 3

"""The store's tables, and how summaries and the feed become their rows.

`turns` has a row for each summary, with its figures worked out. `shares` has one for each model that a turn
used: the turn's own row, or its rows in `splits` if it used several. A figure is always a lower bound; it is
also exact unless its bit is set in `gaps`. `steps` has the feed's calls and transforms.
"""

from collections.abc import Sequence
from itertools import zip_longest

import pyarrow as pa
import pyarrow.compute as pc
from duckdb import DuckDBPyConnection

from turnstream.model.limits import MAX_COUNT
from turnstream.model.times import EARLIEST

# Each figure's column, and the names of its exact sum and its lower bound in an answer.
FIGURES = {
    "input": ("input_tokens", "input_tokens_at_least"),
    "output": ("output_tokens", "output_tokens_at_least"),
    "cache_read": ("cache_read_input_tokens", "cache_read_input_tokens_at_least"),
    "cache_write": ("cache_write_input_tokens", "cache_write_input_tokens_at_least"),
    "reasoning": ("reasoning_output_tokens", "reasoning_output_tokens_at_least"),
    "cost": ("cost_nano_usd", "cost_at_least_nano_usd"),
}
GAP = {figure: 1 << bit for bit, figure in enumerate(FIGURES)}
EMPTY = 1 << len(FIGURES)
UNKNOWN = GAP["input"] | GAP["output"] | GAP["cost"]

# The first label names to be seen get a column each, which is several times faster to read than the map.
LABEL_COLUMNS = 8
# Every time zone's hours start on a quarter of an hour, so `quarter` stands in for the time in a grouping.
QUARTER_MILLIS = 900_000
# A record's `place` is its partition above its offset.
OFFSET_BITS = 48

LABELS = [f"label_{n}" for n in range(LABEL_COLUMNS)]

# Random ids are slow to compress and shrink little, and questions find them by their hashes.
_UNCOMPRESSED = ("runtime_job_id", "turn_id", "trace_id")
_TOKENS = [figure for figure in FIGURES if figure != "cost"]


def _count(usage: str, figure: str) -> str:
    """At least this many, with the cache put into the input where it was left out."""
    count = f"coalesce({usage}.{FIGURES[figure][0]}, 0)"
    if figure != "input":
        return count
    cache = f"{_count(usage, 'cache_read')}::HUGEINT + {_count(usage, 'cache_write')}"
    with_cache = _capped(f"{cache} + {count}")
    return f"CASE WHEN {usage}.input_includes_cache IS FALSE THEN {with_cache} ELSE {count} END"


def _capped(sum: str) -> str:
    return f"least({sum}, {MAX_COUNT})::BIGINT"


def _observed(figure: str) -> str:
    each = _count("entry.usage", figure)
    only = _count("observed_by_model[1].usage", figure)
    several = _capped(f"list_sum(list_transform(observed_by_model, lambda entry: {each}))")
    return f"CASE WHEN len(observed_by_model) > 1 THEN {several} ELSE {only} END"


def _at_least(figure: str) -> str:
    either = f"greatest(observed_{figure}, {_count('reported_usage', figure)})"
    return f"CASE WHEN is_reported THEN {either} ELSE observed_{figure} END AS {figure}"


def _listed(template: str, items: Sequence[str]) -> str:
    return ", ".join(template.format(item) for item in items)


_LACKS = {figure: f"usage.{FIGURES[figure][0]} IS NULL" for figure in _TOKENS} | {
    "cost": "cost_nano_usd IS NULL",
    "input": f"""usage.input_tokens IS NULL OR observed_input = {MAX_COUNT} OR NOT coalesce(
        CASE usage.input_includes_cache
            WHEN true THEN true
            WHEN false THEN usage.cache_read_input_tokens >= 0 AND usage.cache_write_input_tokens >= 0
            ELSE usage.cache_read_input_tokens = 0 AND usage.cache_write_input_tokens = 0
        END, false)""",
}
# `is_empty` and `why` follow `model.totals.standing`, and a test holds them to it.
_MEASURED = f"""
    WITH observed AS (
        SELECT *,
            epoch_ms(coalesce(ended_at, closed_at)) AS millis,
            coalesce(unknown_reason = 'no_observations', false)
                AND coalesce(reported_usage.input_tokens, 0) = 0
                AND coalesce(reported_usage.output_tokens, 0) = 0 AS is_empty,
            -- Snapshots are in no entry, so the provider's own figure and the last model speak for them.
            usage_known_calls IS NULL AND NOT is_empty
                AND (reported_usage IS NOT NULL OR last_model IS NOT NULL) AS is_reported,
            {", ".join(f"{_observed(figure)} AS observed_{figure}" for figure in _TOKENS)}
        FROM batch
    )
    SELECT *,
        hash(session_id) AS session_key,
        len(observed_by_model) > 1 OR is_reported AS is_split,
        ((millis - {EARLIEST}) // {QUARTER_MILLIS})::INTEGER AS quarter,
        (CASE WHEN is_empty THEN {EMPTY} ELSE
            {" + ".join(f"({lacks})::INTEGER * {GAP[figure]}" for figure, lacks in _LACKS.items())}
        END)::UTINYINT AS gaps,
        CASE
            WHEN gaps & {UNKNOWN} = 0 THEN NULL
            WHEN accounting = 'unknown' THEN coalesce(unknown_reason, 'other')
            WHEN usage.input_tokens IS NULL OR usage.output_tokens IS NULL THEN CASE
                WHEN usage_known_calls IS DISTINCT FROM call_count THEN 'missing_counts'
                WHEN len(list_distinct(list_transform(
                    observed_by_model, lambda entry: coalesce(entry.usage.input_includes_cache::INTEGER, 2)
                ))) > 1 THEN 'mixed_cache_conventions'
                ELSE 'sum_too_large' END
            WHEN gaps & {GAP["input"]} > 0 THEN 'cache_unknown'
            ELSE coalesce(cost_unknown_reason, 'not_priced')
        END AS why,
        {", ".join(map(_at_least, _TOKENS))},
        coalesce(cost_nano_usd, cost_at_least_nano_usd, 0) AS cost
    FROM observed
"""
_TURNS = f"""
    SELECT hash(runtime_job_id) AS key,
        CASE WHEN parent_job_id IS NOT NULL THEN hash(parent_job_id) END AS parent_key,
        observed_by_model[1].model AS model, observed_by_model[1].provider AS provider,
        * EXCLUDE (id, is_empty, is_reported, {_listed("observed_{}", _TOKENS)})
    FROM ({_MEASURED})
"""
_SHARED = f"place, millis, quarter, session_key, session_id, status, gaps, {', '.join(LABELS)}, more_labels"


def _earlier(same: str, before: str) -> str:
    """Whether no entry before that one is the `same`. A turn is counted on its first share only."""
    return f"""CASE WHEN {before} = 1 THEN true ELSE len(list_filter(
        observed_by_model, lambda other, n: n < {before} AND {same})) = 0 END"""


def _firsts(model: str, provider: str, position: str) -> str:
    same_model = f"other.model IS NOT DISTINCT FROM {model}"
    same_provider = f"other.provider IS NOT DISTINCT FROM {provider}"
    return f"""{model} AS model, {provider} AS provider,
        {_earlier(same_model, position)} AS first_of_model,
        {_earlier(same_provider, position)} AS first_of_provider,
        {_earlier(f"{same_model} AND {same_provider}", position)} AS first_of_model_provider"""


_ENTRY_SHARES = f"""
    SELECT {_SHARED}, {_firsts("entry.model", "entry.provider", "position")},
        {", ".join(f"{_count('entry.usage', figure)} AS {figure}" for figure in _TOKENS)},
        coalesce(entry.cost_at_least_nano_usd, 0) AS cost
    FROM (
        SELECT *, unnest(observed_by_model) AS entry, generate_subscripts(observed_by_model, 1) AS position
        FROM ({_MEASURED}) WHERE is_split
    )
"""
# What no entry holds belongs to no known model.
_OTHER_SHARES = f"""
    SELECT {_SHARED}, {_firsts("NULL::VARCHAR", "NULL::VARCHAR", "len(observed_by_model) + 1")},
        {_listed("{0} - observed_{0} AS {0}", _TOKENS)}, 0 AS cost
    FROM ({_MEASURED}) WHERE is_reported
"""
# A snapshot's model was used, but not how much. Without this share, that model's sums would look exact.
_SNAPSHOT_SHARES = f"""
    SELECT {_SHARED}, last_model, NULL, true, false, true, {", ".join("0" for _ in FIGURES)}
    FROM ({_MEASURED}) WHERE is_reported AND last_model IS NOT NULL
        AND len(list_filter(observed_by_model, lambda entry: entry.model = last_model)) = 0
"""
_SHARES = f"""
    FROM splits UNION ALL
    SELECT {_SHARED}, model, provider, true, true, true, {", ".join(FIGURES)} FROM turns WHERE NOT is_split
"""
_STEPS = """
    SELECT place, hash(runtime_job_id) AS key, runtime_job_id, occurred_at, observation, transform
    FROM batch WHERE observation IS NOT NULL OR transform IS NOT NULL
"""
DEFINITION = _TURNS + _ENTRY_SHARES + _OTHER_SHARES + _SNAPSHOT_SHARES + _SHARES + _STEPS


def create(database: DuckDBPyConnection, summaries: pa.Table, feed: pa.Table) -> None:
    """Makes the tables in the shape of these two, which are empty."""
    database.register("batch", _with_label_columns(summaries, []))
    columns = [
        f'"{name}" {type} {"USING COMPRESSION uncompressed" if name in _UNCOMPRESSED else ""}'
        for name, type, *_ in database.execute(_TURNS).description
    ]
    database.execute(f"CREATE TABLE turns ({', '.join(columns)})")
    database.execute(f"CREATE TABLE splits AS {_ENTRY_SHARES}")
    database.execute(f"CREATE VIEW shares AS {_SHARES}")
    database.register("batch", summaries)
    database.execute("CREATE TABLE repeats AS FROM batch")
    database.register("batch", feed)
    database.execute(f"CREATE TABLE steps AS {_STEPS}")
    database.unregister("batch")


def add_summaries(database: DuckDBPyConnection, batch: pa.Table, label_names: Sequence[str]) -> None:
    """The first summary of each id counts. A later one waits in `repeats` until the first has expired."""
    database.register("batch", batch)
    if repeated := _repeated_places(database, batch):
        is_repeat = pc.is_in(batch["place"], pa.array(repeated, pa.int64()))
        database.register("batch", batch.filter(is_repeat))
        database.execute("INSERT INTO repeats FROM batch")
        batch = batch.filter(pc.invert(is_repeat))
    batch = _with_label_columns(batch, label_names)
    database.register("batch", batch)
    database.execute(f"INSERT INTO turns {_TURNS}")
    # DuckDB would measure every turn before it dropped those that cannot be split.
    has_several = pc.greater(pc.list_value_length(batch["observed_by_model"]), 1)
    is_described = pc.or_(batch["reported_usage"].is_valid(), batch["last_model"].is_valid())
    may_be_reported = pc.and_(batch["usage_known_calls"].is_null(), is_described)
    _add_splits(database, batch.filter(pc.or_(has_several, may_be_reported)), _ENTRY_SHARES)
    _add_splits(database, batch.filter(may_be_reported), _OTHER_SHARES, _SNAPSHOT_SHARES)
    database.unregister("batch")


def add_feed(database: DuckDBPyConnection, batch: pa.Table) -> None:
    database.register("batch", batch)
    database.execute(f"INSERT INTO steps {_STEPS}")
    database.unregister("batch")


def _add_splits(database: DuckDBPyConnection, batch: pa.Table, *kinds: str) -> None:
    if batch:
        database.register("batch", batch)
        for shares in kinds:
            database.execute(f"INSERT INTO splits {shares}")


def _repeated_places(database: DuckDBPyConnection, batch: pa.Table) -> list[int]:
    # No index, which would have to fit in memory. Reading every 8-byte key is quick, and seldom finds one.
    stored = "FROM turns WHERE key IN (SELECT hash(runtime_job_id) FROM batch)"
    if (
        pc.count_distinct(batch["runtime_job_id"]).as_py() == len(batch)
        and not database.execute(f"SELECT key {stored} LIMIT 1").fetchall()
    ):
        return []
    found = database.execute(f"""
        SELECT place FROM batch
        QUALIFY row_number() OVER (PARTITION BY runtime_job_id ORDER BY place) > 1
            OR runtime_job_id IN (SELECT runtime_job_id {stored})
    """)
    return [place for (place,) in found.fetchall()]


def _with_label_columns(batch: pa.Table, names: Sequence[str]) -> pa.Table:
    """Arrow looks a key up in a map with a fraction of DuckDB's work."""
    labels = batch["labels"]
    for column, name in zip_longest(LABELS, names[:LABEL_COLUMNS]):
        values = pa.nulls(len(batch), pa.string()) if name is None else pc.map_lookup(labels, name, "last")
        batch = batch.append_column(column, values)
    more = labels if len(names) > LABEL_COLUMNS else pa.nulls(len(batch), labels.type)
    return batch.drop_columns("labels").append_column("more_labels", more)

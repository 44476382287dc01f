"""Who may see what. Every question reads the views that are made here, and no table."""

from collections.abc import Sequence
from dataclasses import dataclass

from duckdb import DuckDBPyConnection
from duckdb.sqltypes import DuckDBPyType

from turnstream.store.flattening import GAP
from turnstream.store.tables import label_column

# Added to the row ids of open turns and their lines, so that `row` is one row of a view.
_OPEN_ROWS = 1 << 60
_NAME, _VALUE = "getvariable('scope_label')", "getvariable('scope_value')"


@dataclass(frozen=True)
class Scope:
    """Only the turns with this value of a label exist. Hidden costs are 0 in `lines`, and elsewhere null."""

    label: str
    value: str
    hides_costs: bool = False


def create_views(cursor: DuckDBPyConnection, label_names: Sequence[str], scope: Scope | None) -> None:
    """`lines`, `turns`, `revisions` and `steps`, for this cursor alone."""
    views = {
        "lines": _closed_and_open("lines"),
        "turns": _closed_and_open("turns"),
        "revisions": "SELECT rowid AS row, * FROM stored.revisions",
        "steps": "FROM stored.steps",
    }
    if scope:
        cursor.execute("SET VARIABLE scope_label = ?", [scope.label])
        cursor.execute("SET VARIABLE scope_value = ?", [scope.value])
        if scope.hides_costs:
            views = {name: _without_costs(cursor, name, view) for name, view in views.items()}
        views = _narrowed(views, label_column(label_names, scope.label, _NAME))
    cursor.execute("; ".join(f"CREATE TEMP VIEW {name} AS {view}" for name, view in views.items()))


def _closed_and_open(table: str) -> str:
    return f"""SELECT rowid AS row, false AS is_open, * FROM stored.{table}
        UNION ALL SELECT rowid + {_OPEN_ROWS}, true, * FROM stored.open_{table}"""


def _narrowed(views: dict[str, str], label: str) -> dict[str, str]:
    own = "(SELECT key FROM lines)"
    parent = f"CASE WHEN hash(parent_job_id) IN {own} THEN parent_job_id END AS parent_job_id"
    return {
        "lines": f"FROM ({views['lines']}) WHERE {label} = {_VALUE}",
        "turns": f"SELECT * REPLACE ({parent}) FROM ({views['turns']}) WHERE labels[{_NAME}] = {_VALUE}",
        **{name: f"FROM ({views[name]}) WHERE key IN {own}" for name in ("revisions", "steps")},
    }


def _without_costs(cursor: DuckDBPyConnection, name: str, view: str) -> str:
    columns = [(column, type) for column, type, *_ in cursor.execute(f"FROM ({view}) LIMIT 0").description]
    changes = {column: hidden for column, type in columns if (hidden := _hidden(column, column, type))}
    if name == "lines":
        changes |= {"cost": "0::BIGINT", "turn_cost": "0::BIGINT", "turn_cost_is_exact": "false"}
        changes["gaps"] = f"gaps | {GAP['cost']}::UTINYINT"
    return f"SELECT * REPLACE ({', '.join(f'{new} AS {old}' for old, new in changes.items())}) FROM ({view})"


def _hidden(name: str, value: str, type: DuckDBPyType) -> str | None:
    """`value` with each amount of money in it made null, or None if it holds none."""
    if name.endswith("_nano_usd"):
        return f"NULL::{type}"
    if type.id == "list":
        ((_, item_type),) = type.children
        item = _hidden(name, f"{name}_item", item_type)  # type: ignore[arg-type]
        return item and f"list_transform({value}, lambda {name}_item: {item})"
    if type.id == "struct":
        fields = {field: _hidden(field, f'{value}."{field}"', inner) for field, inner in type.children}  # type: ignore[arg-type]
        changes = ", ".join(f'"{field}" := {hidden}' for field, hidden in fields.items() if hidden)
        return changes and f"CASE WHEN {value} IS NOT NULL THEN struct_update({value}, {changes}) END"
    return None

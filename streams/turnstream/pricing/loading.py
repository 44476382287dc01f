"""The prices that a process uses: the installed table and our corrections, under the user's file."""

from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from turnstream.model.times import to_millis
from turnstream.pricing.gaps import SETTING
from turnstream.pricing.prices import Prices
from turnstream.pricing.prices_file import read_prices_file
from turnstream.pricing.rules import PriceRules, PriceTable
from turnstream.toml_file import TomlFile

CORRECTIONS = Path(__file__).with_name("corrections.toml")


def load_prices(prices_file: Path | None = None) -> Prices:
    """Raises `TurnstreamError` for a mistake in the file. Without one, the table is loaded when needed."""
    name, own = _table_name(), PriceRules()
    if prices_file is not None:
        file = TomlFile.read(prices_file, SETTING)
        own = read_prices_file(file, _table()[0])
        digest = sha256(file.text.replace("\r\n", "\n").encode()).hexdigest()
        name += f"+{digest[:12]}"
    return Prices(name, _table, own, to_millis(datetime.now(UTC)))


def had_prices_file(price_table: str | None) -> bool:
    """Whether the prices of that name included a user's file."""
    return "+" in (price_table or "")


@cache
def _table_name() -> str:
    return f"genai-prices {version('genai-prices')}"


@cache
def _table() -> tuple[PriceTable, PriceRules]:
    from turnstream.pricing.table import ListPrices  # slow to import, and large

    table = ListPrices(_table_name())
    return table, read_prices_file(TomlFile.read(CORRECTIONS, "the corrections"), table)

"""The prices that a process uses: the installed table, under the user's file."""

from datetime import UTC, datetime
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

from turnstream.model.times import to_millis
from turnstream.pricing.prices import OwnPrices, Prices, Table
from turnstream.pricing.prices_file import read_prices_file
from turnstream.toml_file import TomlFile

SETTING = "TURNSTREAM_PRICES_FILE"


def load_prices(prices_file: Path | None = None) -> Prices:
    """Raises `TurnstreamError` for a mistake in the file. Without one, the table is loaded when needed."""
    name, own = _table_name(), OwnPrices()
    if prices_file is not None:
        file = TomlFile.read(prices_file, SETTING)
        own = read_prices_file(file, _table())
        digest = sha256(file.text.replace("\r\n", "\n").encode()).hexdigest()
        name += f"+{digest[:12]}"
    return Prices(name, _table, own, to_millis(datetime.now(UTC)))


@cache
def _table_name() -> str:
    return f"genai-prices {version('genai-prices')}"


@cache
def _table() -> Table:
    from turnstream.pricing.table import ListPrices  # slow to import, and large

    return ListPrices(_table_name())

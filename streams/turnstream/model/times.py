"""Times as whole milliseconds since 1970, which is how Kafka, Avro and the store keep them."""

from datetime import UTC, datetime, timedelta

from turnstream.model.lines import Time

# Every time zone's hours start on a quarter of an hour.
QUARTER_MILLIS = 900_000
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)


def to_millis(moment: datetime) -> int:
    return (moment - _EPOCH) // _MILLISECOND


def to_datetime(millis: int | None) -> datetime | None:
    return None if millis is None else _EPOCH + _MILLISECOND * millis


def quarter_of(moment: Time) -> Time:
    """The start of its quarter of an hour."""
    if isinstance(moment, int):
        return moment - moment % QUARTER_MILLIS
    return _EPOCH + _MILLISECOND * quarter_of(to_millis(moment))


# A reader in Python cannot hold a time outside years 1 to 9999, so no record may carry one.
EARLIEST = to_millis(datetime.min.replace(tzinfo=UTC))
LATEST = to_millis(datetime.max.replace(tzinfo=UTC))

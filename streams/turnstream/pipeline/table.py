"""The turns table's codec and gauge."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import get_args

from turnstream import metrics
from turnstream.accounting import state
from turnstream.model.summary import Projection
from turnstream.runtime.codec import Codec

TURN_CODEC = Codec[state.Value](state.encode, state.decode, state.stored_deadline, state.cached_bytes)


def show_open_turns(tally: Callable[[], Counter[str]]) -> None:
    for projection in get_args(Projection):
        metrics.OPEN_TURNS.labels(projection).set_function(partial(lambda name: tally()[name], projection))

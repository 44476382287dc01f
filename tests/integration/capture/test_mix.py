"""A small run of the mix. `make frameworks` runs 2,000 turns, with more ways."""

from tests.support.handed_work import Observed
from tests.support.mixed_turns import Ways, check_mix


def test_no_exact_figure_is_wrong_and_ordinary_work_is_exact(kafka, provider, tmp_path):
    with Observed(kafka) as app:
        check_mix(Ways, 100, app, provider, tmp_path)

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.monitoring.sources.rows import blank_rows, row_type
from evenscore.monitoring.state.recent import ABSENT, Recent

KEYS = [*range(-40, 0), *range(1, 40)]


def rows_with(keys, time=0):
    rows = blank_rows(len(keys), row_type(1, 0))
    rows["key"], rows["time"] = keys, time
    return rows


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 20), st.lists(st.lists(st.sampled_from(KEYS), unique=True), max_size=6))
def test_exactly_the_latest_ids_are_found_each_with_its_newest_row(capacity, deliveries):
    recent, history = Recent(row_type(1, 0), capacity), []
    for time, keys in enumerate(deliveries):
        recent.add(rows_with(keys, time))
        history += [(key, time) for key in keys]

        slots = recent.find(rows_with(KEYS))

        found = np.array(KEYS)[slots != ABSENT]
        assert dict(zip(found, recent.rows["time"][slots[slots != ABSENT]], strict=True)) == dict(
            history[-capacity:]
        )

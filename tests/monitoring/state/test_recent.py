import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from evenscore.monitoring.sources.rows import blank_rows
from evenscore.monitoring.state.recent import Recent

KEYS = [*range(-40, 0), *range(1, 40)]


def rows_with(keys, time=0):
    rows = blank_rows(len(keys), groups=1, drivers=0)
    rows["key"][:], rows["time"][:] = keys, time
    return rows


@settings(deadline=None, derandomize=True)
@given(st.integers(1, 20), st.lists(st.lists(st.sampled_from(KEYS), unique=True), max_size=6))
def test_exactly_the_latest_ids_are_found_with_their_newest_rows_first(capacity, deliveries):
    recent, history = Recent(rows_with([]), capacity), []
    for time, keys in enumerate(deliveries):
        recent.add(rows_with(keys, time))
        history += [(key, time) for key in keys]

        which, slots = recent.matches(rows_with(KEYS))

        found = list(zip(np.array(KEYS)[which], recent.rows["time"][slots], strict=True))
        assert sorted(found) == sorted(history[-capacity:])
        assert dict(found[::-1]) == dict(history[-capacity:])

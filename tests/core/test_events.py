import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from evenscore.core.events import BATCH_ROWS, ScoreBatch, make_batches
from evenscore.core.routing import partition_of
from evenscore.offline.synthetic import lending
from support.monitoring import batches, scored, watched_bundle


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text(), min_size=1), st.integers(1, 500))
def test_an_id_goes_where_a_keyed_kafka_message_would(ids, partitions):
    expected = [(murmur2(text.encode()) & 0x7FFFFFFF) % partitions for text in ids]
    assert partition_of(ids, partitions).tolist() == expected


def test_requests_are_packed_together_and_split_by_id_with_each_row_intact():
    frame = lending(2500)
    named, nameless = scored(frame[:300], ids=range(300)), scored(frame[300:])

    made = list(make_batches(watched_bundle().manifest, [named, nameless], partitions=3))

    assert [len(batch.scores) for partition, batch in made if partition is None] == [
        BATCH_ROWS,
        BATCH_ROWS,
        200,
    ]
    routed = [(partition, batch) for partition, batch in made if partition is not None]
    assert sorted(int(text) for _, batch in routed for text in batch.ids) == list(range(300))
    for partition, batch in routed:
        rows = [int(text) for text in batch.ids]
        assert set(partition_of(batch.ids, 3)) == {partition}
        assert batch.scores == named.scores.score[rows].tolist()
        assert batch.groups == {"sex": frame["sex"][rows].to_list()}


def test_events_hold_no_feature_value():
    (message,) = batches(scored(lending(5).with_columns(income=pl.lit(54321.0), occupation=pl.lit("care"))))

    assert b"54321.0" not in message
    assert b"care" not in message
    assert len(msgspec.json.decode(message, type=ScoreBatch).drivers["income"]) == 5


def test_a_batch_with_ragged_columns_is_refused():
    message = b'{"evenscore":1,"batch":"a","bundle":"b","times":[1],"scores":[1,2],"original_scores":[1,2]}'
    with pytest.raises(msgspec.ValidationError, match="same length"):
        msgspec.json.decode(message, type=ScoreBatch)

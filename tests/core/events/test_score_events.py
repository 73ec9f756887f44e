import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.partitioner import murmur2

from evenscore.core.events import BATCH_ROWS, ScoreBatch, partition_of
from evenscore.offline.inputs.synthetic import lending
from support.events import packed, unpacked
from support.monitoring import batches, make_batches, scored, watched_bundle


@settings(deadline=None, derandomize=True)
@given(st.lists(st.text(), min_size=1), st.integers(1, 500))
def test_an_id_goes_where_a_keyed_kafka_message_would(ids, partitions):
    expected = [(murmur2(text.encode()) & 0x7FFFFFFF) % partitions for text in ids]
    assert partition_of(ids, partitions).tolist() == expected


def test_requests_are_packed_together_and_split_by_id_with_each_row_intact():
    frame = lending(2500)
    named, nameless = scored(frame[:300], ids=range(300)), scored(frame[300:])

    made = list(make_batches(watched_bundle().manifest, [named, nameless], partitions=3))

    assert [len(batch) for partition, batch in made if partition is None] == [BATCH_ROWS, BATCH_ROWS, 200]
    routed = [
        (partition, unpacked(msgspec.json.encode(batch)))
        for partition, batch in made
        if partition is not None
    ]
    assert sorted(int(text) for _, batch in routed for text in batch["ids"]) == list(range(300))
    for partition, batch in routed:
        rows = [int(text) for text in batch["ids"]]
        assert set(partition_of(batch["ids"], 3)) == {partition}
        assert batch["scores"] == named.scores.score[rows].tolist()
        assert batch["times"] == [round(named.time, 3)] * len(rows)
        assert batch["groups"] == {"sex": frame["sex"][rows].to_list()}


def test_each_row_keeps_the_time_of_its_request():
    (message,) = batches(scored(lending(2), at=10.5), scored(lending(3), at=11), scored(lending(1), at=11))
    assert unpacked(message)["times"] == [10.5, 10.5, 11, 11, 11, 11]


def test_events_hold_no_feature_value():
    (message,) = batches(scored(lending(5).with_columns(income=pl.lit(54321.0), occupation=pl.lit("care"))))

    assert b"54321.0" not in message
    assert b"care" not in message
    assert len(msgspec.json.decode(message, type=ScoreBatch).drivers["income"]) == 5


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"times": [[1, 3]]}, "same length"),
        ({"ids": ["a"]}, "same length"),
        ({"groups": {"sex": {"values": ["a"], "codes": "AAA="}}}, "same length"),
        ({"groups": {"sex": {"values": ["a"], "codes": "AAABAA=="}}}, "position"),
        ({"flagged": [1, 2]}, "0 or 1"),
    ],
)
def test_a_malformed_batch_is_refused(fault, message):
    columns = {"times": [[1, 2]], "scores": [1, 2], "original_scores": [1, 2]}
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.json.decode(packed(**columns | fault), type=ScoreBatch)

"""Our reader and writer of record batches, against kafka-python's."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from kafka.errors import CorruptRecordError
from kafka.record.default_records import DefaultRecordBatch, DefaultRecordBatchBuilder

from evenscore.core import jit
from evenscore.core.kafka import records
from evenscore.core.kafka.records import Message, Record, encode_contents, read_records, write_batch

FIELD = st.none() | st.binary(max_size=80) | st.sampled_from([b"x" * 8191, b"y" * 8192])
HEADERS = st.lists(st.tuples(st.text(max_size=5), FIELD), max_size=3).map(tuple)
CONTENTS = st.lists(st.tuples(FIELD, FIELD, HEADERS), min_size=1, max_size=5)
quick = settings(max_examples=40, deadline=None, derandomize=True)


def built(contents, codec=0):
    """Write a batch as compaction leaves one, with gaps in its offsets, and with times that go back."""
    builder = DefaultRecordBatchBuilder(2, codec, False, -1, -1, -1, batch_size=2**30)
    for place, (key, value, headers) in enumerate(contents):
        builder.append(40 * place, 2**41 + (-1000) ** place, key, value, headers)
    return builder.build()


@pytest.fixture(scope="module", params=["interpreted", "machine code"])
def _both_ways(request):
    scan = records._find_fields
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(records, "_scan", scan if request.param == "interpreted" else jit.compiled(scan))
        yield


@pytest.mark.usefixtures("_both_ways")
@quick
@given(st.lists(st.tuples(CONTENTS, st.integers(0, 4)), max_size=3))
def test_we_read_what_kafka_python_writes_in_every_codec(batches):
    written = [built(*batch) for batch in batches]
    assert read_records("t", 7, list(map(DefaultRecordBatch, written))) == [
        Record("t", 7, one.offset, one.timestamp, one.key, one.value, tuple(one.headers))
        for batch in written
        for one in DefaultRecordBatch(batch)
    ]


@pytest.mark.usefixtures("_both_ways")
def test_any_damaged_byte_is_refused_or_read_within_the_batch():
    whole = built([(b"key", b"value", [("name", b"text")]), (None, None, [])])
    refused = 0
    for place in range(57, len(whole)):
        for byte in (0, 1, 0x7E, 0xFF):
            damaged = DefaultRecordBatch(whole[:place] + bytes([byte]) + whole[place + 1 :])
            refused += 1
            with suppress(CorruptRecordError):
                assert len(read_records("t", 0, [damaged])) == 2
                refused -= 1
    assert refused > 40


@quick
@given(CONTENTS, st.sampled_from([1, 20]))
def test_kafka_python_reads_what_we_write(contents, times):
    contents *= times
    messages = [Message(value, key, headers) for key, value, headers in contents]
    batch = DefaultRecordBatch(write_batch(encode_contents(messages), 2**41, (5, 6), 7))
    assert batch.validate_crc()
    assert (batch.producer_id, batch.producer_epoch, batch.last_sequence) == (5, 6, 6 + len(contents))
    assert [(one.offset, one.timestamp, one.key, one.value, tuple(one.headers)) for one in batch] == [
        (place, 2**41, *content) for place, content in enumerate(contents)
    ]


@pytest.mark.usefixtures("_both_ways")
@pytest.mark.parametrize("size", [1, 100_000])
@pytest.mark.parametrize("count", [15, 16, 500])
def test_a_record_of_any_length_keeps_all_its_headers(size, count):
    headers = tuple((str(number), b"") for number in range(count))
    (record,) = read_records("t", 0, [DefaultRecordBatch(built([(b"key", bytes(size), headers)]))])
    assert (record.key, record.value, record.headers) == (b"key", bytes(size), headers)

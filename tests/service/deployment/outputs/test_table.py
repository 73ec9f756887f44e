from evenscore.service.deployment.outputs import table
from evenscore.service.deployment.outputs.output import Output
from support.streaming import CountedOutputs, scored_batch


class ListWriter:
    """A new place for decisions to go, which fails as it is told to."""

    def __init__(self, metrics, failures):
        self.metrics, self.failures, self.rows = metrics, failures, []

    def write(self, batches):
        if self.failures:
            raise self.failures.pop()
        for batch in batches:
            self.rows += [(batch.bundle.manifest.id, row) for row in batch.scored.ids]
            self.metrics.sent(len(batch))

    def close(self):
        pass


def add_to_table(monkeypatch, *failures):
    writers = []

    def open_list(_settings, metrics, lossless):
        writers.append(ListWriter(metrics, list(failures)))
        return Output(writers[0], metrics, lossless=lossless)

    monkeypatch.setitem(table.OUTPUTS, "list", open_list)
    return writers


def test_a_new_output_is_one_writer_and_one_line_in_the_table(bundle, tmp_path, monkeypatch):
    writers = add_to_table(monkeypatch, OSError("away"))
    with CountedOutputs(f"file:{tmp_path}/events.jsonl") as outputs:
        outputs.put(scored_batch(bundle, 2, ids=["a", "b"]))
        assert outputs.flush(60)
        assert writers[0].rows == [(bundle.manifest.id, "a"), (bundle.manifest.id, "b")]
    assert (outputs.metric("list_sent_total"), outputs.metric("events_sent_total")) == (2, 2)


def test_a_writer_that_breaks_costs_one_write_which_is_counted(bundle, tmp_path, monkeypatch, caplog):
    writers = add_to_table(monkeypatch, KeyError(" ".join(["a", "value"])))
    with CountedOutputs(f"file:{tmp_path}/events.jsonl") as outputs:
        for row in "ab":
            outputs.put(scored_batch(bundle, 1, ids=[row]))
            assert outputs.flush(60)
        assert outputs.alive
    assert [row for _, row in writers[0].rows] == ["b"]
    assert outputs.registry.get_sample_value("evenscore_list_dropped_total", {"reason": "error"}) == 1
    assert "KeyError" in caplog.text
    assert "a value" not in caplog.text

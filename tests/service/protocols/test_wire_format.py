from evenscore.service.protocols import WIRE_FORMATS
from evenscore.service.protocols.wire_format import WireFormat
from support.serving import in_process, recorded, shown


class TabSeparated(WireFormat):
    summary = "Score lines of tab-separated values"
    paths = ("/v1/tsv",)
    media_type = "text/tab-separated-values"

    def answer(self, request, decide):
        reader = self.reader
        names, *lines = (line.split("\t") for line in request.body.decode().splitlines())
        batch = reader.batch(reader.binder.table(names, reader.counted(lines, "The body")))
        return "\n".join(map(repr, decide(batch).score.tolist())).encode()


def test_a_format_in_the_table_is_served_limited_counted_published_and_described(
    bundle, rows, expected, monkeypatch, tmp_path
):
    monkeypatch.setitem(WIRE_FORMATS, "tsv", TabSeparated)
    lines = ["\t".join(rows[0]), *("\t".join(map(str, row.values())) for row in rows)]
    with in_process(bundle, events=f"file:{tmp_path}/events", max_rows=40) as client:
        answer = client.post("/v1/tsv", content="\n".join(lines))
        assert list(map(float, answer.text.split())) == expected.score.tolist()
        assert client.post("/models/bundle/v1/tsv", content="\n".join([*lines, lines[1]])).status_code == 413
        assert shown(client, "requests_total", route="tsv") == 2
        described = client.get("/docs.json").json()["paths"]["/v1/tsv"]["post"]
        assert list(described["requestBody"]["content"]) == ["text/tab-separated-values"]
    assert sum(len(event["scores"]) for event in recorded(tmp_path / "events")) == 40

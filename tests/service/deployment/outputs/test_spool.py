import json
import shutil
import sys
from pathlib import Path

import msgspec
import pytest

from evenscore.core.errors import InputError
from evenscore.core.events import ScoreBatch
from evenscore.service.deployment.outputs.sinks import Spool
from evenscore.service.deployment.outputs.table import Outputs
from evenscore.service.options import ServiceSettings
from support import needs
from support.events import unpacked
from support.processes import eventually, free_port, running
from support.streaming import CountedOutputs, event_ids, scored_batch

FORMAT_1 = Path(__file__).parent / "fixtures" / "spool-format-1"
AWAY = f"kafka://127.0.0.1:{free_port()}/scores"

SPOOLING = """
import sys, time
from evenscore import Bundle
from support.streaming import CountedOutputs, scored_batch

bundle, outputs = Bundle.load(sys.argv[1]), CountedOutputs(sys.argv[2], spool=sys.argv[3])
for start in range(0, 60_000, 3000):
    outputs.put(scored_batch(bundle, 3000, ids=[str(row) for row in range(start, start + 3000)]))
    assert outputs.flush(60)
open(sys.argv[4], "w").close()
time.sleep(300)
"""


def sent_from(spool, tmp_path):
    with CountedOutputs(f"file:{tmp_path}/events.jsonl", spool=str(spool)) as outputs:
        eventually(lambda: outputs.counts() and outputs.metric("spool_bytes") == 0)
    return (tmp_path / "events.jsonl").read_bytes().splitlines(), outputs.counts()


def test_events_outlive_kill_9_and_two_successors_send_each_once(bundle_path, broker, tmp_path):
    topic, spool, done = broker.topic(3), tmp_path / "spool", tmp_path / "done"
    command = [sys.executable, "-c", SPOOLING, bundle_path, topic, spool, done]
    with broker.denying(topic, "WRITE"), running(command, cwd=needs.ROOT / "tests") as process:
        eventually(done.exists)
        process.kill()
    assert len(list(spool.iterdir())) > 1

    with CountedOutputs(topic, spool=str(spool)) as one, CountedOutputs(topic, spool=str(spool)) as other:
        eventually(lambda: one.metric("events_sent_total") + other.metric("events_sent_total") == 60_000)
    assert sorted(map(int, event_ids(broker.read(topic)))) == list(range(60_000))
    assert list(spool.iterdir()) == []


def test_a_file_that_is_sent_again_gives_the_same_messages(bundle, broker, tmp_path):
    with CountedOutputs(AWAY, spool=str(tmp_path / "spool")) as outputs:
        outputs.put(scored_batch(bundle, 2500))
        outputs.put(scored_batch(bundle, 2500, ids=list(map(str, range(2500)))))
    assert outputs.counts() == {}, "what stays in the spool is not dropped"
    shutil.copytree(tmp_path / "spool", tmp_path / "copy")

    def send(folder):
        topic = broker.topic(2, max_message_bytes=20_000)
        with CountedOutputs(topic, spool=str(tmp_path / folder)) as outputs:
            eventually(lambda: outputs.counts() == {"sent": 5000})
        return sorted(record.value for record in broker.read(topic))

    assert send("spool") == send("copy")


def test_a_full_spool_stays_within_its_size_and_holds_up_a_caller_that_must_not_lose(
    bundle, broker, tmp_path
):
    topic, spool, batch = broker.topic(), tmp_path / "spool", scored_batch(bundle, 2000)
    with CountedOutputs(topic, spool=str(spool), spool_mb=1, lossless=True) as outputs:
        with broker.denying(topic, "WRITE"):
            for count in range(1, 100):  # noqa: B007
                outputs.put(batch)
                if not outputs.flush(2):
                    break
            size = sum(path.stat().st_size for path in spool.iterdir())
            assert 0.8 * 2**20 < size <= 2**20 == outputs.metric("spool_limit_bytes")
            eventually(lambda: outputs.metric("spool_bytes") == size and outputs.metric("events_failing"))
        eventually(lambda: outputs.counts() == {"sent": 2000 * count} and outputs.metric("spool_bytes") == 0)
    assert sum(len(unpacked(record.value)["scores"]) for record in broker.read(topic)) == 2000 * count


def test_a_spool_of_format_1_is_sent_whole(tmp_path):
    lines, counts = sent_from(shutil.copytree(FORMAT_1, tmp_path / "spool"), tmp_path)
    served, challenged = unpacked(lines[0]), unpacked(json.dumps(json.loads(lines[1])["challenger"]))
    assert (served["ids"], served["scores"]) == (["a", "b", "c"], [0.25, 0.5, 0.75])
    assert (served["groups"], served["decisions"]) == ({"sex": ["female", None, "male"]}, [1, 1, 0])
    assert (challenged["ids"], counts) == (["a", "b", "c"], {"sent": 6})


def test_damage_costs_its_own_line_and_a_newer_format_is_left_alone(tmp_path):
    spool = shutil.copytree(FORMAT_1, tmp_path / "spool")
    [path] = spool.iterdir()
    path.write_bytes(path.read_bytes().replace(b"female", b"fem4le", 1))
    (newer := spool / "1-a.spool2").write_text("from the future")
    lines, counts = sent_from(spool, tmp_path)
    assert (len(lines), counts) == (1, {"sent": 3, "spool_damaged": 3})
    assert list(spool.iterdir()) == [newer]


def test_a_spool_that_cannot_work_is_refused(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="Cannot keep events"):
        CountedOutputs(AWAY, spool=str(tmp_path / "file"))
    with pytest.raises(InputError, match="give `events` too"):
        Outputs(ServiceSettings(spool=str(tmp_path)), None)


@pytest.mark.parametrize(("parent", "for_group"), [(0o755, 0), (0o2775, 0o060)])
def test_others_get_nothing_and_a_group_can_share_it(parent, for_group, tmp_path):
    tmp_path.chmod(parent)
    spool = Spool(tmp_path / "spool", limit_bytes=2**20)
    spool.append(
        msgspec.json.decode(
            next(FORMAT_1.iterdir()).read_bytes().split(b"\n")[0].split(b" ", 2)[2], type=ScoreBatch
        )
    )
    spool.close()
    modes = [path.stat().st_mode for path in (spool.folder, *spool.folder.iterdir())]
    assert [(mode & 0o007, mode & for_group) for mode in modes] == [(0, for_group)] * 2

"""A replay counts what the live monitor would, and never reports calm on what it could not read."""

import math
import warnings

import pytest

import evenscore
from support.monitoring import only, plain_events, scipy_w1, write_lines
from support.processes import cli

START, DAY = 1_700_006_400, 86_400


@pytest.fixture
def replay(tmp_path):
    def run(events, groups=None, **options):
        if groups:
            options["group_events"] = write_lines(tmp_path / "groups.jsonl", groups)
        options = {"reference": "a", "favorable": "high", "window": "1d", "limit": 0.05} | options
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            result = evenscore.replay(events=write_lines(tmp_path / "scores.jsonl", events), **options)
        return result, " ".join(
            str(one.message) for one in said if one.category is evenscore.EvenscoreWarning
        )

    return run


def test_a_sound_stream_gives_a_table_and_no_warning(replay):
    events = plain_events(2000, start=START)
    result, said = replay(events)
    (row,) = result.to_frame().to_dict("records")
    assert (said, result.counted, result.left_out) == ("", 2000, {})
    assert (row["group"], row["alerts"], row["first_alert"].timestamp()) == ("b", 1, START)
    assert row["highest_w1"] == pytest.approx(scipy_w1(events), abs=1e-5)


def test_what_is_left_out_is_shown_by_reason(replay, tmp_path):
    events = plain_events(300, start=START)
    faulty = [{"score": math.nan}, {"score": 7}, events[0], events[1] | {"id": "x", "label": "soon"}]
    result, said = replay(events + faulty)

    assert result.left_out == {("scores", reason): 1 for reason in ("broken", "out_of_range", "repeated")}
    assert result.ignored == {"label": 1}
    assert "'score' must be a number, and not NaN" in said
    assert "`score_range`" in said
    flags = "--events", f"file:{tmp_path}/scores.jsonl", "--reference", "a", "--favorable", "high"
    assert "Counted 301 scores, and left out 1 scores as" in cli("monitor", *flags, "--replay").stdout


def test_half_a_line_at_the_end_is_counted_as_broken(tmp_path):
    events = write_lines(tmp_path / "scores.jsonl", plain_events(300, start=START))
    with (tmp_path / "scores.jsonl").open("a") as file:
        file.write('{"score": 0.')
    with pytest.warns(evenscore.EvenscoreWarning, match="1 broken"):
        evenscore.replay(events=events, reference="a", favorable="high")


def test_a_stream_that_is_mostly_unreadable_is_refused(replay):
    events = plain_events(300, start=START)
    with pytest.raises(evenscore.InputError, match=r"Most of the scores cannot be counted.*'time' must be"):
        replay(events + [{"score": 0.5, "time": "yesterday"}] * 400)


def test_a_key_for_the_time_that_no_event_has_is_refused(replay):
    with pytest.raises(evenscore.InputError, match="No event has the key 'when'"):
        replay(plain_events(300, start=START), field={"time": "when"})


def test_references_that_fit_two_groups_are_refused(replay):
    with pytest.raises(evenscore.InputError, match="Name each one's attribute"):
        replay(plain_events(300, start=START), reference=["a", "b"])


@pytest.mark.parametrize(
    ("change", "options", "warning"),
    [
        (lambda events: only(events, "score", "group"), {}, "Scores with no time: 300"),
        (lambda events: events, {"field": {"label": "bad"}}, "No event has the key 'bad'"),
        (lambda events: events[:150] + only(events[150:], "time", "score"), {}, "Only 50% of the scores"),
        (lambda events: events[:20], {}, "No window has enough rows"),
        (
            lambda events: [one | {"groups": {"race": "x"}} for one in events],
            {},
            "No bias is measured for 'race'",
        ),
    ],
)
def test_a_calm_that_means_little_is_warned_of(replay, change, options, warning):
    assert warning in replay(change(plain_events(300, start=START, gap=0)), **options)[1]


def test_an_id_counts_again_in_a_later_window_and_each_score_gets_its_group(replay):
    day = plain_events(300, start=START)
    days = [event | {"time": START + 2 * DAY * number} for number in (0, 1, 2, 0) for event in day]
    result, _ = replay(only(days, "id", "time", "score"), only(day, "id", "group"))
    assert (result[0].measured, result[0].coverage) == (3, 1)
    assert result.left_out == {("scores", "repeated"): 300}


def test_a_year_may_hold_more_bundles_than_one_window_can(replay):
    events = [
        event | {"bundle": f"v{month}"}
        for month in range(12)
        for event in plain_events(150, seed=month, start=START + 30 * DAY * month)
    ]
    result, said = replay(events)
    assert (len(result), result.counted, said) == (12, 1800, "")


def test_files_of_unlike_sizes_are_read_in_step(replay, monkeypatch):
    monkeypatch.setattr("evenscore.monitoring.sources.streams.BLOCK_BYTES", 20_000)
    events = plain_events(3000, start=START)
    scores = [event | {"padding": "x" * 200} for event in only(events, "id", "time", "score")]
    assert replay(scores, only(events, "id", "group"), remember=300)[0][0].coverage == 1

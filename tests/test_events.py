"""Timelines: where windows fall, how their answers are joined, how events are scored and shown."""

import itertools
import json

import numpy as np
import pytest
from actors import act
from commands import soar
from hypothesis import given
from hypothesis import strategies as st
from recordings import RATE, TRUTH, fit, recorded_frames, with_rests, write_at_rate
from runs import metrics_of
from videos import decode_all

import soar_jax
from soar_jax import Prediction, Segment
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.inference.events import gate
from soar_jax.inference.events.captions import webvtt
from soar_jax.inference.events.joining import Answers, join_windows, without_gaps
from soar_jax.inference.events.windows import Attention, Kind, Mark, cut_windows
from soar_jax.scoring.events import Comparison, Span, event_metrics
from soar_jax.sources.listing import read_source
from soar_jax.video.footage import array_footage
from soar_jax.video.timed import timed_frames


def test_each_action_is_one_event_with_its_own_boundaries_and_cuts_are_idle(day_events):
    assert [each.unknown or each.label for each in day_events] == ["left", True, "bounce"]
    np.testing.assert_allclose([(e.start, e.end) for e in day_events], [row[1:] for row in TRUTH], atol=0.21)


def test_an_event_gets_the_answer_that_predict_gives_for_its_clip(studio_model):
    frames = with_rests("right", 7)
    (event,) = (each for each in studio_model.timeline(frames, fps=RATE) if not each.idle)
    clip = frames[round(RATE * event.start) - 3 : round(RATE * event.end) + 3]
    answer = studio_model.predict(clip, fps=RATE)
    assert (event.label, event.unknown) == ("right", False) and event.score == pytest.approx(answer.score, abs=1e-3)


def test_idle_time_with_grain_and_flicker_never_reaches_the_encoder(studio_model, monkeypatch):
    rng = np.random.default_rng(0)
    frames = act("stand", 0, frames=60) * rng.uniform(0.95, 1.05, (60, 1, 1, 1)) + rng.normal(0, 3, (60, 96, 128, 1))
    monkeypatch.setattr(MotionViewer, "decode", lambda *_: pytest.fail("a window was cut"))
    (segment,) = studio_model.timeline(frames.clip(0, 255).astype(np.uint8), fps=RATE)
    assert (segment.start, segment.end, segment.idle, segment.unknown) == (0, 6, True, True)
    assert segment.score > segment.threshold


def test_a_window_that_is_partly_off_its_action_has_a_threshold_of_its_own(studio):
    calibration = metrics_of(studio / "run")["calibration"]
    assert calibration["threshold"] < calibration["window_threshold"] < 1


def cuts_for(activities, monkeypatch, attention=Attention.MOTION):
    """The windows for a video whose steps of 0.2 s have these activities."""
    remaining = iter(activities)
    monkeypatch.setattr(gate, "step_activity", lambda *_: next(remaining))
    frames = timed_frames(array_footage(np.zeros((len(activities) + 1, 8, 8, 3), np.uint8), 5))
    return [cut for cut in cut_windows(frames, MotionViewer(), attention) if cut.mark.kind is not Kind.GLIMPSE]


def test_a_long_stretch_has_overlapping_windows_that_hand_over_where_least_moves(monkeypatch):
    activities = [0] * 5 + [50] * 45 + [0] * 10
    activities[16], activities[25], activities[33], activities[39] = 9, 8, 7, 6
    *windows, stop = cuts_for(activities, monkeypatch)
    assert [round(cut.footage.clock.origin, 1) for cut in windows] == [1.0, 2.6, 4.2, 5.8, 6.8]
    assert {cut.footage.frames for cut in windows} == {16}
    assert [round(cut.mark.time, 1) for cut in (*windows, stop)] == [1.0, 3.4, 5.2, 6.8, 8.0, 10.0]


def test_a_model_with_a_motionless_class_looks_at_stillness_now_and_then(monkeypatch):
    cuts = cuts_for([0] * 200 + [50] * 10 + [0] * 10, monkeypatch, Attention.STILLS_TOO)
    marks = [(cut.mark.kind is Kind.STOP, round(cut.mark.time, 1)) for cut in cuts]
    assert marks == [(False, 0), (False, 31), (True, 40), (False, 40), (True, 42), (False, 42), (True, 44.2)]


def answers(letter):
    """A capital is sure of its class, a small letter is enough only to carry an event on, and "?" is unknown."""
    score = 0.9 if letter == "?" else 0.5 if letter.islower() else 0.1
    return Answers(*(Prediction(letter.upper(), score > limit, score, limit, {}) for limit in (0.3, 0.7)))


@pytest.mark.parametrize(
    ("letters", "expected"),
    [
        ("AABAA", [("A", 0, 5)]),
        ("AA?AA", [("A", 0, 5)]),
        ("AaaA", [("A", 0, 4)]),
        ("aaa", [("?", 0, 3)]),
        ("AABB", [("A", 0, 2), ("B", 2, 4)]),
        ("AA?BB", [("A", 0, 2.5), ("B", 2.5, 5)]),
        ("AABCC", [("A", 0, 2), ("B", 2, 3), ("C", 3, 5)]),
        ("AA??B", [("A", 0, 2), ("?", 2, 4), ("B", 4, 5)]),
        ("AA?", [("A", 0, 3)]),
    ],
)
def test_smoothing(letters, expected):
    judged = [(Mark(Kind.WINDOW, time, time), answers(letter)) for time, letter in enumerate(letters)]
    events = list(join_windows([*judged, (Mark(Kind.STOP, len(letters), 9), None)]))
    assert [event.event for event in events] == ["start", "end"] * len(expected)
    assert [("?" if e.unknown else e.label, e.start, e.end) for e in events[1::2]] == expected


@given(
    runs=st.lists(st.tuples(st.sampled_from([0, 6, 50]), st.integers(1, 30)), max_size=6),
    attention=st.sampled_from(Attention),
    letters=st.text("ABa?", min_size=1, max_size=5),
)
def test_any_timeline_covers_its_video_once_and_agrees_with_its_scores(runs, attention, letters):
    activities = [activity for activity, steps in runs for _ in range(steps)]
    with pytest.MonkeyPatch.context() as patch:
        cuts = cuts_for(activities, patch, attention)
    turns = itertools.cycle(letters)
    events = join_windows((mark, footage and answers(next(turns))) for mark, footage in cuts)
    seconds = round((len(activities) + 1) / 5, 3)
    segments = list(without_gaps(events, Segment(0, seconds, "A", True, 1, 0.3, True)))
    assert [s.start for s in segments] + [seconds] == [0] + [s.end for s in segments]
    assert all(s.start < s.end and s.unknown == (s.score > s.threshold) for s in segments)
    assert attention is not Attention.EVERYTHING or not any(s.idle for s in segments)


def test_events_are_matched_once_by_class_and_overlap():
    true = [Span(0, 10, "a"), Span(20, 30, "b"), Span(40, 50, "a"), Span(60, 70, None), Span(80, 90, None)]
    found = [
        *(Span(0, 4, "a"), Span(4, 10, "a")),  # only one of them is right
        Span(20, 30, "a"),  # the wrong class
        Span(48, 50, "a"),  # too little overlap
        Span(60, 70, None),
        Span(80, 90, "b"),  # an unknown action that got a name
        Span(100, 110, "b"),  # nothing happened
    ]
    metrics = event_metrics([recording := Comparison("day", 900, true, found), Comparison("night", 900, [], [])])
    assert np.flatnonzero(recording.right()).tolist() == [1, 4]
    figures = [metrics[key] for key in ("precision", "recall", "f1", "false_per_hour", "unknown_caught")]
    assert figures == pytest.approx([1 / 6, 1 / 3, 2 / 9, 10, 0.5]) and metrics["named_in_idle_time"] == 1
    assert event_metrics([Comparison("night", 900, [], [])])["precision"] is None


def test_evaluation_scores_and_draws_the_events(studio):
    events = metrics_of(studio / "run")["events"]
    assert [events[key] for key in ("precision", "recall", "f1", "unknown_caught", "false_per_hour")] == [1, 1, 1, 1, 0]
    assert "The true and the found events" in (studio / "run" / "report.html").read_text()
    assert "F1 100.0%" in (studio / "output.txt").read_text()


@pytest.mark.parametrize(("row", "cause"), [("day.mp4,left,90,95", "no frame from 90 s"), ("no.mp4,a,1,2", "missing")])
def test_a_faulty_table_of_recordings_is_refused_before_any_work(row, cause, studio, tmp_path):
    (tmp_path / "truth.csv").write_text(f"path,label,start,end\n{studio}/{row}")
    status, output = fit(studio, tmp_path / "run", **{"data.recordings": tmp_path / "truth.csv"})
    assert status == 1 and "config.data.recordings" in output and cause in output and not (tmp_path / "run").exists()


def test_the_unlabelled_time_of_a_table_is_a_source_of_outliers(studio, tmp_path, no_more_reports):
    table = studio / "truth.csv"
    stretches = [video.media.stretch for video in read_source(f"unlabelled:{table}", "outliers")]
    assert stretches == [(0, 1.2), (3.8, 6.2), (8.8, 11.2), (13.8, 15)]
    assert "has no classes" in fit(studio, tmp_path / "run", **{"data.train": f"unlabelled:{table}"})[1]

    # With complete labels, the circling that nobody marked is learned as no action.
    rows = [f"{studio}/day.mp4,{label},{start},{end}" for label, start, end in TRUTH if label != "circle"]
    rows += [f"{clip},{clip.parent.name},," for clip in (studio / "clips").rglob("*.mp4")]
    (table := tmp_path / "all.csv").write_text("\n".join(["path,label,start,end", *rows]))
    scores = []
    for name, outliers in (("plain", ""), ("complete", f"unlabelled:{table}")):
        status, output = fit(studio, tmp_path / name, **{"data.train": table, "data.outliers": outliers})
        assert status == 0, output
        scores.append(soar_jax.load(tmp_path / name).predict(with_rests("circle", 5, 3, 3), fps=RATE).score)
    assert scores[1] > scores[0] + 0.05


def test_a_timeline_is_written_as_json_csv_subtitles_and_a_video(studio, day_events, tmp_path):
    def predict(*flags):
        return soar("predict", "--workdir", studio / "run", studio / "day.mp4", *flags)[1]

    lines = [json.loads(line) for line in predict("--timeline", "--json").splitlines()]
    assert [line["start"] for line in lines if not line["idle"]] == [each.start for each in day_events]
    assert len(predict("--timeline", "--csv").splitlines()) == 1 + len(lines) == 8
    assert "00:00:01.400 --> 00:00:03.400\nleft\n" in predict("--vtt", "--annotate", f"--out={tmp_path}")
    drawn = decode_all(tmp_path / "day.mp4").astype(int)
    assert np.abs(drawn[:, :96] - recorded_frames()).mean() < 6
    captions = drawn[[5, 25, 75], 100, -2]
    np.testing.assert_allclose(captions, [(70, 70, 70), (0, 114, 178), (213, 94, 0)], atol=12)


def test_a_class_name_stays_text_in_subtitles():
    text = webvtt([Segment(3599.9996, 3661.5, "<b>a</b>\n\n--> &", False, 0, 1)])
    assert text == "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\n&lt;b&gt;a&lt;/b&gt; --&gt; &amp;"


def test_a_plain_prediction_of_a_long_video_points_to_the_timeline(studio, tmp_path):
    long = write_at_rate(tmp_path / "long.mp4", with_rests("left", 0, after=200))
    output = soar("predict", "--workdir", studio / "run", long, studio / "clips" / "left")[1]
    assert output.count("add --timeline") == 1 and f"20 s of {long}." in output

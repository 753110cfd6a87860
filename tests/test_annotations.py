"""Each format of annotations gives what the same table gives."""

import json
import shutil
from pathlib import Path
from urllib.parse import quote

import pytest
from annotation_files import (
    FRAMES,
    UNITS,
    activitynet,
    aligned,
    annotation,
    audio_labels,
    box,
    cvat,
    cvat_document,
    eaf,
    eaf_document,
    elan_text,
    elan_text_of_several,
    elan_text_with_media,
    frame_table,
    keyframe,
    label_studio,
    label_studio_min,
    referring,
    segments,
    short_task,
    table,
    tagged,
    task,
    timeline,
    track,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from videos import touch, waves, write_video

from soar_jax import SoarError
from soar_jax.sources.annotations.formats import LARGEST_FILE
from soar_jax.sources.listing import read_source, read_videos

# For each video: the label, the first frame and the one after the last.
EVENTS = {"day 1": [("café & run", 0, 30), ("sit", 45, 60)], "night": [("sit", 10, 11), ("sit", 75, 100)]}


@pytest.fixture(scope="module")
def footage(tmp_path_factory):
    return write_video(tmp_path_factory.mktemp("footage") / "video.mp4", waves(FRAMES, 16, 16))


def with_videos(folder, footage):
    (folder / "videos").mkdir()
    for name in EVENTS:
        shutil.copy(footage, folder / "videos" / f"{name}.mp4")
    return folder


@pytest.fixture
def folder(tmp_path, footage):
    return with_videos(tmp_path, footage)


def save(folder, files):
    """Writes some files, and returns the source that names them."""
    for name, content in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return f"{folder}/{name}" if len(files) == 1 else f"{folder}/*{Path(name).suffix}"


def read(folder, files, options="", role="train"):
    return read_source(save(folder, files) + options, role)


def stretches(videos):
    return [(video.label, *video.media.stretch) for video in videos]


FORMATS = {
    "frames": frame_table,
    "frames, spelt otherwise": lambda events: frame_table(events, "Frame Start,lastFrame"),
    "label studio": label_studio,
    "label studio, seconds": lambda events: label_studio(
        events, audio_labels, lambda name: f"/data/local-files/?d={quote(f'lab/videos/{name}.mp4')}"
    ),
    "label studio, boxes": lambda events: label_studio(
        events, box, lambda name: f"https://example.invalid/{quote(name)}.mp4?token=1"
    ),
    "label studio, short": label_studio_min,
    "label studio, short boxes": lambda events: label_studio_min(events, box),
    "eaf": eaf,
    "eaf, relative": lambda events: eaf(events, 'MEDIA_URL="file:///old.mp4" RELATIVE_MEDIA_URL="./videos/{}.mp4"'),
    "elan text": elan_text,
    "elan text, all units": lambda events: elan_text(events, UNITS, ("action", "01")),
    "elan text, milliseconds": lambda events: elan_text(events, ["msec"], ("action", "1"), times=2),
    "elan text, bare": lambda events: elan_text(events, ["ss.msec"], (), times=2),
    "elan text, header": lambda events: elan_text(events, header=("Begin Time", "End Time", "Duration")),
    "elan text, french": lambda events: elan_text(events, ["msec", "PAL"], times=2, header=("Départ", "Fin")),
    "elan text, several files": elan_text_of_several,
    "elan text, media lines": elan_text_with_media,
    "cvat tracks": cvat,
    "cvat tags": lambda events: cvat(events, tagged),
    "activitynet": activitynet,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_each_format_gives_the_videos_of_the_same_table(folder, kind):
    videos = read(folder, FORMATS[kind](EVENTS))
    assert videos == read(folder, table(EVENTS))
    assert [video.media.open().frames for video in videos] == [30, 15, 1, 25]


@st.composite
def some_events(draw):
    bounds = sorted(draw(st.sets(st.integers(0, FRAMES), min_size=2, max_size=6)))
    labels = st.text("aé猫&<'7", min_size=1, max_size=4)
    return [(draw(labels), first, stop) for first, stop in zip(bounds[::2], bounds[1::2], strict=False)]


@settings(max_examples=12)
@given(st.fixed_dictionaries({video: some_events() for video in EVENTS}))
def test_any_events_survive_every_format(tmp_path_factory, footage, events):
    folder = with_videos(tmp_path_factory.mktemp("events"), footage)
    expected = read(folder, table(events))
    for kind, write in FORMATS.items():
        files = write(events)
        assert read(folder, files) == expected, kind
        for name in files:
            (folder / name).unlink()


def test_utf8_among_much_markup_is_not_taken_for_another_encoding(folder):
    assert stretches(read(folder, cvat({"night": [("猫", 0, 4)]}, tagged))) == [("猫", 0, 0.16)]


def test_frames_follow_an_uneven_clock(tmp_path):
    write_video(tmp_path / "a.mkv", waves(6, 16, 16), times=[0, 0.04, 0.2, 0.24, 3, 3.04])
    content = "path,label,start_frame,end_frame,group\na.mkv,run,2,3.0,g\na.mkv,sit,4,,g\na.mkv,all,,,g"
    videos = read(tmp_path, {"t.csv": content})
    assert [(video.id, video.group) for video in videos] == [("a.mkv@0.2-3", "g"), ("a.mkv@3-inf", "g"), ("a.mkv", "g")]
    assert [video.media.open().frames for video in videos] == [2, 2, 6]


def test_label_studio_counts_frames_at_its_own_rate(folder, capsys):
    files = {"a.json": [task(annotation(timeline("run", 24, 48)))]}
    assert stretches(read(folder, files, "::fps=24")) == [("run", 1, 2)]
    sequence = [keyframe(*key, rate=10) for key in [(1, True), (5, True), (10, False), (15, False), (31, True)]]
    boxes = {"a.json": [task(annotation({"sequence": sequence, "labels": ["run"]}))]}
    assert stretches(read(folder, boxes)) == [("run", 0, 1), ("run", 1.4, 1.5), ("run", 3, float("inf"))]
    assert not capsys.readouterr().err
    read(folder, files)
    assert "::fps=24" in capsys.readouterr().err


def test_a_choice_labels_the_whole_video(folder):
    expected = read(folder, {"t.csv": "path,label\nvideos/night.mp4,run"})
    assert read(folder, {"a.json": [task(annotation({"choices": ["run"]}, {"text": ["a remark"]}))]}) == expected
    untouched = {"video_url": "day 1.mp4", "id": 8, "annotator": None, "annotation_id": None}
    assert read(folder, {"a.json": [short_task("night.mp4", action="run"), untouched]}) == expected


def test_annotators_must_agree_or_be_chosen(folder):
    def labels(*annotations, options=""):
        return [video.label for video in read(folder, {"a.json": [task(*annotations)]}, options)]

    run, sit = {"choices": ["run"]}, {"choices": ["sit"]}
    assert labels(annotation(run), annotation(run, by=2)) == ["run"]
    assert labels(annotation(run), annotation(sit, by=2, ground_truth=True)) == ["sit"]
    assert labels(annotation(run, updated_at="2024-02"), annotation(sit, updated_at="2024-01")) == ["run"]
    assert labels(annotation(run), annotation(sit, by={"email": "b@x"}), options="::annotator=9,b@x,1") == ["sit"]
    for other in (annotation(sit, by=2), annotation(by=2)):
        with pytest.raises(SoarError, match=r"task 7: the annotators 1, 2 disagree.*::annotator=1,2"):
            labels(annotation(run), other)


def test_dependent_tiers_take_their_times_from_their_parents(folder):
    media = (
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/a.wav" MIME_TYPE="audio/x-wav" TIME_ORIGIN="9"/>'
        '<MEDIA_DESCRIPTOR MEDIA_URL="file:///x/day%201.mp4" MIME_TYPE="unknown" TIME_ORIGIN="500"/>'
    )
    second_step = referring("a6", "two", "a4", 'PREVIOUS_ANNOTATION="a5"')
    tiers = (
        f'<TIER TIER_ID="steps" PARENT_REF="kind">{second_step}{referring("a5", "one", "a4")}</TIER>'
        f'<TIER TIER_ID="kind" PARENT_REF="phase">{referring("a4", "hop", "a3")}</TIER>'
        f'<TIER TIER_ID="phase" PARENT_REF="bout">{aligned("a2", "up", 0, 1)}{aligned("a3", "down", 1, 2)}</TIER>'
        f'<TIER TIER_ID="bout">{aligned("a1", "", 0, 2)}</TIER>'
    )
    files = {"a.eaf": eaf_document(media, [0, None, 2000], tiers)}
    assert stretches(read(folder, files, "::tier=phase")) == [("up", 0.5, 1.5), ("down", 1.5, 2.5)]
    assert stretches(read(folder, files, "::tier=steps,kind")) == [("one", 1.5, 2), ("hop", 1.5, 2.5), ("two", 2, 2.5)]
    assert stretches(read(folder, files, "::tier=bout", "unknown")) == [(None, 0.5, 2.5)]
    with pytest.raises(SoarError, match=r"several tiers.*: phase \(2\), kind \(1\), steps \(2\).*::tier=phase"):
        read(folder, files)


def test_cvat_frames_with_a_start_and_a_step(folder):
    meta = "<job><start_frame>10</start_frame><stop_frame>72</stop_frame><frame_filter>step=5</frame_filter></job>"
    expected = [("run", 0.4, 1), ("run", 2.4, 2.92)]
    for body in (track("run", [10, 15, 20, 60, 65, 70], [25]), tagged("run", 10, 25, 5) + tagged("run", 60, 72, 5)):
        assert stretches(read(folder, {"night.xml": cvat_document(body, meta)})) == expected


def test_a_cvat_project_numbers_frames_on_through_its_tasks(folder):
    tasks = "".join(
        f"<task><id>{number}</id><name>{video}</name><size>100</size><stop_frame>99</stop_frame></task>"
        for number, video in enumerate(EVENTS)
    )
    body = track("run", range(25), more='task_id="0"') + track("sit", range(175, 200), more='task_id="1"')
    videos = read(folder, {"a.xml": cvat_document(body, f"<project><tasks>{tasks}</tasks></project>")})
    assert [video.id for video in videos] == ["videos/day 1.mp4@0-1", "videos/night.mp4@3-4"]


def test_the_role_picks_the_subset(tmp_path, capsys):
    touch(tmp_path, "train/v_a-B.mp4", "val/v_c.mkv")
    database = {
        "a-B": segments("training", ("run", 0, 25), ("run", 30, 30)),
        "gone": segments("training", ("run", 0, 25)),
        "c": segments("validation", ("run", 25, 50)),
        "d": segments("testing"),
    }

    def ids(role, options=""):
        return [video.id for video in read(tmp_path, {"a.json": {"database": database}}, options, role)]

    assert ids("test") == ids("train", "::subset=validation") == ["val/v_c.mkv@1-2"]
    assert ids("train") == ["train/v_a-B.mp4@0-1", "v_gone@0-1"]
    warnings = capsys.readouterr().err
    assert "1 annotation(s) without a length" in warnings
    assert "key database/gone: found no video called v_gone or gone" in warnings


@pytest.mark.parametrize("write", [eaf, cvat])
def test_a_folder_of_annotations(folder, write):
    expected = read(folder, table(EVENTS))
    save(folder / "notes", {"camera.xml": "<a/>"})
    save(folder / "notes", write(EVENTS))
    assert read_source(f"{folder}/notes::root={folder}", "train") == expected
    assert read_source(f"{folder}/*/[nt]*", "train") == expected
    save(folder, write(EVENTS))
    assert read_source(str(folder), "train") == expected


def test_class_folders_stay_so_when_annotations_lie_in_them(folder, capsys):
    save(folder / "videos", eaf(EVENTS))
    assert [video.label for video in read_source(str(folder), "train")] == ["videos", "videos"]
    assert "/**/*.eaf" in capsys.readouterr().err


def test_prediction_takes_annotations_and_leaves_folders_of_videos_whole(folder):
    expected = read(folder, table(EVENTS))
    for write in (label_studio, eaf, elan_text_of_several):
        assert read_videos(save(folder, write(EVENTS))) == expected
    assert [video.id for video in read_videos(str(folder))] == ["videos/day 1.mp4", "videos/night.mp4"]


def test_namesakes_are_told_apart_by_their_folders(tmp_path):
    touch(tmp_path, "left/a.mp4", "right/a.mp4")

    def ids(*addresses):
        tasks = [task(annotation({"choices": ["run"]}), address=address) for address in addresses]
        return [video.id for video in read(tmp_path, {"a.json": tasks})]

    assert ids("/old/right/a.mp4") == ["right/a.mp4"]
    with pytest.raises(SoarError, match=r"could be any of .*left/a\.mp4, .*right/a\.mp4"):
        ids("/old/a.mp4")
    with pytest.raises(SoarError, match="name two videos"):
        ids("/monday/left/a.mp4", "/friday/left/a.mp4")


ONE = {"night": [("sit", 10, 20)]}
ENTITIES = '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><annotations>&b;</annotations>'
FAULTS = [
    ({"a.json": {"images": [], "annotations": []}}, "", r"a\.json is a COCO file"),
    ({"a.json": [{"data": {"image": "/a.jpg"}, "annotations": []}]}, "", "task 1 names no video.*export of images"),
    ({"a.json": [{"data": {"a": "a.mp4", "b": "b.mp4"}}]}, "", "several videos, under a, b"),
    ({"a.json": [1, 2]}, "", "JSON with neither"),
    ({"a.json": '{\n"database": '}, "", "line 2 is not valid JSON"),
    ({"a.json": "[" * 100_000}, "", "too deep"),
    ({"a.json": [task()]}, "", "no annotations of actions"),
    ({"a.json": [task(annotation({"ranges": [{"start": 1}]}))]}, "", "task 7, action: .*`end`"),
    ({"a.json": [task(annotation({"choices": ["run", "sit"]}))]}, "", "both run and sit.*::without=sit"),
    ({"a.json": [task(annotation(timeline("run", 100, 120)))]}, "", "task 7: it starts after the end.*100 frames"),
    ({"a.json": {"database": {"a": {"annotations": [{"segment": [1]}]}}}}, "", "key database/a: .*segment"),
    ({"a.json": '{"database": {"a": {"annotations": [{"segment": [1, NaN]}]}}}'}, "", "key database/a: .*segment"),
    ({"a.json": {"database": {n: segments(n, ("a", 1, 2)) for n in ("validation", "test")}}}, "", "::subset="),
    ({"a.xml": "<annotation><object/></annotation>"}, "", r"a\.xml is a Pascal VOC file"),
    ({"a.xml": "<html/>"}, "", "neither ELAN's nor CVAT's"),
    ({"a.eaf": "<ANNOTATION_DOCUMENT>\n<HEADER>"}, "", "not valid XML.*line 2"),
    ({"a.xml": ENTITIES}, "", "declares XML entities"),
    ({"a.xml": cvat_document("", "<task><mode>annotation</mode></task>")}, "", "CVAT export of images"),
    ({"a.xml": cvat_document(track("run", ["x"]))}, "", "track 0: .*frame"),
    ({"a.zip": "PK"}, "", "Unpack it"),
    (eaf({"absent": [("run", 1, 2)]}), "", r"annotation a0: found no video called absent\.mp4.*::root="),
    (eaf(ONE) | {"b.eaf": eaf({"night": [("run", 15, 25)]})["notes on night.eaf"]}, "", "both annotate .*disagree"),
    (eaf(ONE), "::tier=speech", "no annotations in a tier 'speech'. Choose from action"),
    (eaf(ONE), "::fps=25", "apply to Label Studio"),
    (eaf(ONE), "::root=/absent", "not a folder"),
    (label_studio(ONE), "::fps=fast", "must be a number"),
    (table(ONE), "::tier=a", "applies to annotations"),
    (frame_table({"night": [("run", 100, 120)]}), "", "line 2: it starts after the end"),
    (elan_text(ONE, ["PAL"]), "", "only as hh:mm:ss:ff"),
    ({"night.txt": "a\t\t1.0\t2.0\trun\na\t\tsoon\t3.0\trun"}, "", "line 2 needs times as ss.msec"),
    ({"night.txt": "a\t\t1.0\t2.0\trun\na\t\t3.0\t0.5\trun"}, "", "line 2 ends before it begins"),
    ({"a.txt": '"#file:///night.mp4 -- offset: 40"\n\na\t\t1.0\t2.0\trun'}, "", "line 1: .*offset of 40 ms"),
]


@pytest.mark.parametrize(("files", "options", "message"), FAULTS, ids=[message for *_, message in FAULTS])
def test_faulty_annotations_name_the_cause(folder, files, options, message):
    with pytest.raises(SoarError, match=message):
        read(folder, files, options)


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.json").open("wb") as file:
        file.truncate(LARGEST_FILE + 1)
    with pytest.raises(SoarError, match="256 MiB"):
        read_source(str(tmp_path / "a.json"), "train")

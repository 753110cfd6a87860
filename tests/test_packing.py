import io
import json
import shutil
import struct

import av
import numpy as np
import pytest
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from commands import soar
from tensorflow_datasets.proto import tf_example_pb2
from videos import mean_error, rgb_frames, video_set, waves, write_classes, write_image, write_video

from soar_jax import SoarError, read_frames
from soar_jax.data import packing
from soar_jax.data.overlap import Roster, find_overlaps
from soar_jax.sources.listing import read_source


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(packing, "_VIDEOS_PER_SHARD", (2, 2))
    return tmp_path / "tfds"


def test_packed_videos_keep_their_records_frames_and_colours(tmp_path):
    write_video(tmp_path / "turned.mp4", waves(40), turn=(90,))
    write_video(tmp_path / "full.avi", waves(5), "mjpeg", "yuvj420p")
    write_video(tmp_path / "hd.mp4", waves(5), options={"colorspace": "bt709"})
    write_video(tmp_path / "large.mp4", waves(3, 200, 200), aspect=2)
    for number, frame in enumerate(waves(3)):
        write_image(tmp_path / "images" / f"{number}.png", frame)
    rows = "turned.mp4,b,g1,\nturned.mp4,b,g1,1\nfull.avi,é,,\nhd.mp4,,,\nimages,b,,\nlarge.mp4,a,g2,\n"
    (tmp_path / "list.csv").write_text("path,label,group,start\n" + rows)
    assert soar("pack", tmp_path / "list.csv", "my_clips", "--short-side=64")[0] == 0

    originals, packed = video_set(tmp_path / "list.csv"), video_set("tfds:my_clips")
    assert [(v.id, v.label, v.group) for v in packed.videos] == [(v.id, v.label, v.group) for v in originals.videos]
    assert find_overlaps({"a": Roster.of(packed), "b": Roster.of(originals)})[0].videos == 6
    for before, after in zip(originals.videos[:-1], packed.videos, strict=False):
        frames = range(before.media.open().frames)
        assert (after.media.open().frames, after.media.open().rate) == (len(frames), pytest.approx(25))
        assert mean_error(rgb_frames(after, frames), rgb_frames(before, frames)) < 3.5, before.id
    assert packed.videos[-1].media.open().geometry[:2] == ((64, 128), 1)


@pytest.mark.parametrize("classes", [["a", "b"], [""]])
def test_tfds_itself_reads_a_pack(tmp_path, data_dir, classes):
    soar("pack", write_classes(tmp_path / "clips", classes, 3, frames=40), "my_clips")
    builder = tfds.builder_from_directory(data_dir / "my_clips" / "1.0.0")
    records = builder.as_data_source("train")
    last = records[len(records) - 1]
    assert len(records) == 3 * len(classes) and last["id"].endswith(b"2.mp4")
    assert "label" not in last if classes == [""] else builder.info.features["label"].int2str(last["label"]) == "b"
    with av.open(io.BytesIO(last["video"])) as container:
        assert [track.frames for track in container.streams.video] == [21, 21]
        assert np.flatnonzero([frame.key_frame for frame in container.decode(video=1)]).tolist() == [0, 8, 16]
    packed = read_source("tfds:my_clips", "outliers")[-1]
    for numbers in ([41], [1, 3, 35], [0, 15, 16, 17, 40]):
        np.testing.assert_array_equal(rgb_frames(packed, numbers), rgb_frames(packed, range(42))[numbers])


def test_packing_is_atomic_and_resumes_to_the_same_bytes(tmp_path, data_dir, monkeypatch):
    clips = write_classes(tmp_path / "clips", "ab", 3)
    soar("pack", clips, tmp_path / "whole" / "clips")
    write_shard, written = packing._Packer._write_shard, []

    def interrupt(self, shard, videos):
        if shard == 2:
            raise KeyboardInterrupt
        write_shard(self, shard, videos)

    with monkeypatch.context() as patch:
        patch.setattr(packing._Packer, "_write_shard", interrupt)
        assert soar("pack", clips, "clips")[0] == 130
    with pytest.raises(SoarError, match="no prepared data set"):
        read_source("tfds:clips", "train")
    monkeypatch.setattr(packing._Packer, "_write_shard", lambda *args: written.append(args[1]) or write_shard(*args))
    assert "Resuming with 2 of 3 shards" in soar("pack", clips, "clips")[1]
    assert soar("pack", clips, "clips")[0] == 0 and written == [2]

    def files(root):
        return {path.name: path.read_bytes() for path in (root / "clips" / "1.0.0").iterdir()}

    assert files(data_dir) == files(tmp_path / "whole")
    assert "holds other videos" in soar("pack", clips / "a", "clips")[1]
    assert files(data_dir) == files(tmp_path / "whole")


def test_what_cannot_be_packed_stays_on_record(tmp_path, monkeypatch):
    clips = write_classes(tmp_path / "clips", "a", 3)
    (clips / "a" / "3.mp4").touch()
    monkeypatch.setattr(packing, "LONGEST_VIDEO", 11)
    assert "More than 1 of the 4" in soar("pack", clips, "clips")[1]
    assert soar("pack", clips, "clips", **{"data.tolerance": 0.5})[0] == 0
    faults = video_set("tfds:clips", tolerance=0.5).faults.by_id()
    assert faults["a/3.mp4"] == "it is empty" and "over the 11 frames" in faults["a/2.mp4"]
    assert "4 video(s), 2 readable" in soar("check", "tfds:clips")[1]


def test_a_pack_that_is_damaged_incomplete_or_newer_is_named(tmp_path, data_dir):
    soar("pack", write_classes(tmp_path / "clips", "ab", 2), "clips")
    folder = shutil.copytree(data_dir / "clips", tmp_path / "copy") / "1.0.0"
    first, second = sorted(folder.glob("*array_record*"))
    first.write_bytes(first.read_bytes()[:100])
    assert "a/0.mp4: its shard is damaged" in soar("check", f"tfds:{folder}")[1]
    (folder / "videos.jsonl").write_text('{"format": 99}\n')
    assert "Upgrade soar_jax" in soar("check", f"tfds:{folder}")[1]
    second.unlink()
    assert "1 of the 2 shards" in soar("check", f"tfds:{folder}")[1]


@pytest.mark.parametrize("name", ["My-Clips", "gs://bucket/clips"])
def test_an_impossible_destination_is_refused(tmp_path, data_dir, name):
    assert soar("pack", tmp_path, name)[0] == 1 and not data_dir.exists()


@pytest.mark.parametrize("kind", ["tfrecord", "array_record"])
def test_a_stock_data_set_of_jpeg_frames(tmp_path, data_dir, kind):
    """Laid out as TFDS prepares ucf101."""
    folder = data_dir / "stock" / "split_1" / "2.0.0"
    folder.mkdir(parents=True)
    splits = [{"name": name, "shardLengths": ["2"]} for name in ("train", "test")]
    (folder / "dataset_info.json").write_text(json.dumps({"name": "stock", "splits": splits}))
    (folder / "label.labels.txt").write_text("jump\nrun\n")
    records = []
    for label in (1, 0):
        example = tf_example_pb2.Example()
        example.features.feature["label"].int64_list.value.append(label)
        for number, frame in enumerate(waves(3, seed=label)):
            write_image(path := tmp_path / str(label) / f"{number}.jpg", frame)
            example.features.feature["video"].bytes_list.value.append(path.read_bytes())
        records.append(example.SerializeToString())
    shard = folder / f"stock-test.{kind}-00000-of-00001"
    if kind == "tfrecord":
        shard.write_bytes(b"".join(struct.pack("<Q4x", len(record)) + record + bytes(4) for record in records))
    else:
        writer = ArrayRecordWriter(str(shard), "group_size:1")
        for record in records:
            writer.write(record)
        writer.close()

    videos = read_source("tfds:stock", "test")
    assert [(video.id, video.label) for video in videos] == [("test/0", "run"), ("test/1", "jump")]
    np.testing.assert_array_equal(rgb_frames(videos[1], [2, 0]), read_frames(tmp_path / "0", [2, 0]))

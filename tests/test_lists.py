import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st
from videos import touch

from soar_jax import SoarError
from soar_jax.sources.listing import read_source
from soar_jax.video.files import File
from soar_jax.video.media import Video

TABLE = "path,label,start,end,group\nclips/a b.mp4,café,1.5,70,g1\nclips/#2.mov,run,,,g2\n"
LIST = "jump/a b.mp4 0\nrun/#2.avi 1\n"


def read(folder, name, content, role="train", options=""):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return read_source(f"{folder / name}{options}", role)


def test_a_clean_table(tmp_path):
    first, second = read(tmp_path, "videos.csv", TABLE)
    assert first == Video("clips/a b.mp4@1.5-70", File(f"{tmp_path}/clips/a b.mp4", 1.5, 70), "café", "g1")
    assert second == Video("clips/#2.mov", File(f"{tmp_path}/clips/#2.mov"), "run", "g2")


SAVED_TABLES = {
    "windows": TABLE.replace("\n", "\r\n").replace("/", "\\").encode("utf-8-sig"),
    "old mac": TABLE.replace("\n", "\r"),
    "excel ansi": TABLE.encode("cp1252"),
    "excel unicode text": TABLE.replace(",", "\t").encode("utf-16"),
    "european": "sep=;\n" + TABLE.replace(",", ";").replace("1.5", "1,5"),
    "title and empty rows": "My clips, 2024,,,\n\n" + TABLE.replace("\n", "\n,,,,\n\n"),
    "header in capitals": TABLE.replace("path,label,start", " File Name ,CLASS,Start"),
    "padded": TABLE.replace(",", " , ").replace("\n", ",,\n"),
    "quoted": "\n".join(",".join(f'"{cell}"' for cell in line.split(",")) for line in TABLE.splitlines()),
    "exponents": TABLE.replace("1.5,70", "1.5E+00,7.0E+01"),
    "clock times": TABLE.replace("1.5,70", "00:00:01.500,1:10"),
    "index column": ",path,label,start,end,group\n0,./clips/a b.mp4,café,1.5,70.0,g1\n1,clips/#2.mov,run,,,g2\n",
    "two files joined": TABLE.replace("g1\n", "g1\npath,label,start,end,group\n"),
}


@pytest.mark.parametrize("kind", SAVED_TABLES)
def test_tables_as_people_save_them(tmp_path, kind):
    assert read(tmp_path, "saved.CSV", SAVED_TABLES[kind]) == read(tmp_path, "clean.csv", TABLE)


@pytest.mark.parametrize("spelling", ["1,250.25", "1.250,25", "1\xa0250,25", "20:50.25"])
def test_thousands_are_read_where_they_are_unambiguous(tmp_path, spelling):
    assert read(tmp_path, "t.csv", f"path;start\na.mp4;{spelling}", "unknown")[0].media.start == 1250.25


@pytest.mark.parametrize(
    "content",
    [
        "\n" + LIST.replace("\n", " \r\n\r\n"),
        LIST.replace("/", "\\").encode("utf-16"),
        LIST.replace(" 0", "\t0").replace(" 1\n", "   01").encode("utf-8-sig"),
        '"jump/a b.mp4" 0\n./run/#2.avi 1',
    ],
)
def test_lists_as_people_save_them(tmp_path, content):
    assert read(tmp_path, "saved.txt", content) == read(tmp_path, "clean.txt", LIST)


names = st.text(st.characters(categories=["L", "N", "P", "S"], exclude_characters="\\/"), min_size=1, max_size=8)


@given(st.dictionaries(names, names, min_size=1, max_size=4), st.sampled_from(",;\t"))
def test_any_name_survives_a_table(tmp_path_factory, labels, separator):
    rows = [(f"{name}.mp4", label) for name, label in labels.items()]
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("path", "label"), *rows])
    videos = read(tmp_path_factory.mktemp("table"), "videos.csv", text.getvalue(), "test")
    assert [(video.id, video.label) for video in videos] == rows


def test_numbered_classes_get_names_where_there_are_any(tmp_path):
    (tmp_path / "names.txt").write_text("zero\none\n")

    def labels(content, options=""):
        return [video.label for video in read(tmp_path, "list.txt", content, options=options)]

    assert labels(LIST) == ["jump", "run"]
    assert labels("jump/a.avi 1\nrun/b.avi 2") == ["jump", "run"]
    assert labels("jump/a.avi\nrun/b.avi") == ["jump", "run"]
    assert labels("all/a.avi 1\nall/b.avi 0") == ["1", "0"]
    assert labels(LIST, f"::names={tmp_path}/names.txt") == ["zero", "one"]
    with pytest.raises(SoarError, match="Subtract 1"):
        labels("a.avi 1\nb.avi 2", f"::names={tmp_path}/names.txt")


def test_a_list_of_numbered_folders_is_not_taken_for_annotations(tmp_path):
    assert [video.id for video in read(tmp_path, "list.txt", "12\t90\t0\n13\t80\t1\n")] == ["12", "13"]


def test_rawframe_lists_find_their_folders(tmp_path):
    touch(tmp_path, "rawframes/jump/take 2/img_00001.jpg")
    content = "jump/take 2 90 0\nrun/x 30 1\n"
    assert read(tmp_path, "list.txt", content)[0][1:3] == (File(f"{tmp_path}/rawframes/jump/take 2"), "jump")
    assert read(tmp_path, "list.txt", content, options="::root=/elsewhere")[1].media.path == "/elsewhere/run/x"


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("list.txt", "a.mp4 1\nb.mp4 2\nc.mp4 3", "from 1 to 3.*Subtract 1"),
        ("list.txt", "a.mp4 0\n\nb.mp4 run", "list.txt, line 3"),
        ("list.txt", "a.mp4 0 4", "line 1.*one class number"),
        ("list.txt", "a.mp4 0\nb.mp4 1\na.mp4 1", "line 1 and again on line 3"),
        ("list.txt", "\n", "lists no videos"),
        ("t.csv", "a.mp4,run", "no header"),
        ("t.csv", "path,label\na.mp4,run\nb.mp4,", r"no class: b\.mp4"),
        ("t.csv", "path,label\n,run", "line 2 has no path"),
        ("t.csv", "path,label\na,b.mp4,run", "line 2 has more cells"),
        ("t.csv", 'path,label\na.mp4,"run\nb.mp4,sit\n', "unclosed quote"),
        ("t.csv", "path,label,label\na.mp4,run,sit", "two columns"),
        ("t.csv", "path,label,start (ms)\na.mp4,run,30", "in seconds"),
        ("t.csv", "path,label,start,end_frame\na.mp4,run,1,30", "mixes seconds and frames"),
        ("t.csv", "path,label,start_frame,first_frame\na.mp4,run,1,30", "two columns for the start frame"),
        ("t.csv", "path,label,start_frame\na.mp4,run,1.5", "line 2.*not a frame number"),
        ("t.csv", "path,label,start_frame,end_frame\na.mp4,run,5,4", "line 2.*must not come before"),
        ("t.csv", "path;label;start\na.mp4;run;1,500", "line 2.*decimals or thousands"),
        ("t.csv", "path,label,start\na.mp4,run,soon", "line 2.*not a time"),
        ("t.csv", "path,label,start,end\na.mp4,run,5,2", "line 2.*must come after"),
        ("t.xlsx", b"PK\x03\x04\x14\x00\x00\x00\x08\x00", "Save it as CSV"),
    ],
)
def test_faulty_lists_name_the_cause(tmp_path, name, content, message):
    with pytest.raises(SoarError, match=message):
        read(tmp_path, name, content)

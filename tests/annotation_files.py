"""Writes events as each annotation tool would. The samples follow the tools' documentation."""

from xml.sax.saxutils import escape, quoteattr

RATE, FRAMES = 25, 100


def rows(events):
    return [(video, *event) for video in sorted(events) for event in events[video]]


def table(events):
    lines = [f"videos/{video}.mp4,{label},{first / RATE},{stop / RATE}" for video, label, first, stop in rows(events)]
    return {"table.csv": "\n".join(["path,label,start,end", *lines])}


def frame_table(events, header="start_frame,end_frame"):
    lines = [f"videos/{video}.mp4,{label},{first},{stop - 1}" for video, label, first, stop in rows(events)]
    return {"frames.csv": "\n".join([f"path,label,{header}", *lines])}


def timeline(label, first, stop):
    return {"ranges": [{"start": first + 1, "end": stop}], "timelinelabels": [label]}


def audio_labels(label, first, stop):
    return {"start": first / RATE, "end": stop / RATE, "channel": 0, "labels": [label]}


def keyframe(frame, enabled, rate=RATE):
    return {"frame": frame, "enabled": enabled, "time": frame / rate, "x": 1, "y": 2, "width": 3, "height": 4}


def box(label, first, stop):
    return {"sequence": [keyframe(first + 1, True), keyframe(stop, False)], "labels": [label]}


def annotation(*values, by=1, control="action", **more):
    return {"completed_by": by, "result": [{"from_name": control, "value": value} for value in values], **more}


def task(*annotations, address="/data/upload/3/0a1b2c3d-night.mp4"):
    return {"id": 7, "data": {"video": address}, "annotations": list(annotations), "predictions": []}


def label_studio(events, value=timeline, address=lambda name: f"/data/upload/3/0a1b2c3d-{name.replace(' ', '_')}.mp4"):
    skipped = annotation(timeline("other", 1, 2), by=2, was_cancelled=True)
    tasks = [
        task(annotation(*(value(*event) for event in its_events)), skipped, address=address(video))
        for video, its_events in events.items()
    ]
    return {"export.json": tasks}


def short_task(address, **controls):
    return {"video_url": address, "camera": "north", "id": 7, **controls, "annotator": 1, "annotation_id": 9}


def label_studio_min(events, value=timeline):
    tasks = [
        short_task(f"s3://bucket/{video}.mp4", action=[value(*event) for event in its_events])
        for video, its_events in events.items()
    ]
    return {"export.json": tasks}


def eaf_document(media, times, tiers):
    slots = "".join(
        f'<TIME_SLOT TIME_SLOT_ID="ts{slot}"' + ("/>" if time is None else f' TIME_VALUE="{time}"/>')
        for slot, time in enumerate(times)
    )
    return (
        '<?xml version="1.0" encoding="UTF-8"?>\n<ANNOTATION_DOCUMENT FORMAT="3.0" VERSION="3.0">\n'
        f'<HEADER TIME_UNITS="milliseconds">{media}</HEADER>\n<TIME_ORDER>{slots}</TIME_ORDER>\n{tiers}\n'
        "</ANNOTATION_DOCUMENT>\n"
    )


def aligned(name, label, first, second):
    return (
        f'<ANNOTATION><ALIGNABLE_ANNOTATION ANNOTATION_ID="{name}" TIME_SLOT_REF1="ts{first}" '
        f'TIME_SLOT_REF2="ts{second}"><ANNOTATION_VALUE>{escape(label)}</ANNOTATION_VALUE></ALIGNABLE_ANNOTATION>'
        "</ANNOTATION>"
    )


def referring(name, label, parent, more=""):
    return (
        f'<ANNOTATION><REF_ANNOTATION ANNOTATION_ID="{name}" ANNOTATION_REF="{parent}" {more}>'
        f"<ANNOTATION_VALUE>{escape(label)}</ANNOTATION_VALUE></REF_ANNOTATION></ANNOTATION>"
    )


def eaf(events, media='MEDIA_URL="file:///C:/Users/lab/{}.mp4"'):
    files = {}
    for video, its_events in events.items():
        times = [frame * 1000 // RATE for _, *frames in its_events for frame in frames]
        marks = "".join(aligned(f"a{n}", event[0], 2 * n, 2 * n + 1) for n, event in enumerate(its_events))
        descriptor = f'<MEDIA_DESCRIPTOR {media.format(video)} MIME_TYPE="video/mp4"/>'
        files[f"notes on {video}.eaf"] = eaf_document(descriptor, times, f'<TIER TIER_ID="action">{marks}</TIER>')
    return files


UNITS = {
    "hh:mm:ss.ms": lambda frame: f"00:00:{frame / RATE:06.3f}",
    "ss.msec": lambda frame: str(frame / RATE),
    "msec": lambda frame: str(frame * 1000 // RATE),
    "PAL": lambda frame: f"00:00:{frame // RATE:02}:{frame % RATE:02}",
}


def elan_text(events, units=("hh:mm:ss.ms", "ss.msec"), front=("action", ""), times=3, header=()):
    files = {}
    for video, its_events in events.items():
        lines = [[*(f"{word} - {unit}" for word in header for unit in units), "action"]] if header else []
        for label, first, stop in its_events:
            cells = [UNITS[unit](frame) for frame in (first, stop, stop - first)[:times] for unit in units]
            lines.append([*(() if header else front), *cells, label])
        files[f"{video}.txt"] = "".join("\t".join(line) + "\n" for line in lines)
    return files


def elan_text_of_several(events):
    lines = [
        f"action\t\t{first / RATE}\t{stop / RATE}\t{label}\t{video}.eaf\tC:\\lab\\{video}.eaf\n"
        for video, label, first, stop in rows(events)
    ]
    return {"all.txt": "".join(lines)}


def elan_text_with_media(events):
    parts = [
        f'"#file:///lab/{video}.wav -- offset: 70"\n"#file:///lab/{video}.mp4 -- offset: 0"\n{text}\n'
        for video, text in zip(events, elan_text(events).values(), strict=True)
    ]
    return {"all.txt": "".join(parts)}


def cvat_document(body, meta="<task><mode>interpolation</mode></task><source>night.mp4</source>"):
    return f'<?xml version="1.0"?>\n<annotations>\n<version>1.1</version>\n<meta>{meta}</meta>\n{body}\n</annotations>'


def track(label, in_view, outside=(), more=""):
    flags = dict.fromkeys(in_view, 0) | dict.fromkeys(outside, 1)
    boxes = "".join(f'<box frame="{frame}" outside="{flags[frame]}" xtl="1" ytl="2"/>' for frame in sorted(flags))
    return f'<track id="0" label={quoteattr(label)} {more}>{boxes}</track>'


def tracked(label, first, stop):
    return track(label, range(first, stop), [stop] if stop < FRAMES else [])


def tagged(label, first, stop, step=1):
    tag = f'<tag label={quoteattr(label)}/><box label="person"/>'
    return "".join(f'<image id="{frame}" name="frame_{frame:06}">{tag}</image>' for frame in range(first, stop, step))


def cvat(events, element=tracked):
    meta = "<task><size>100</size><stop_frame>99</stop_frame><frame_filter/></task><source>{}.mp4</source>"
    return {
        f"task {number}.xml": cvat_document("".join(element(*event) for event in events[video]), meta.format(video))
        for number, video in enumerate(events)
    }


def segments(subset, *events):
    marks = [{"label": label, "segment": [first / RATE, stop / RATE]} for label, first, stop in events]
    return {"subset": subset, "url": "https://example.invalid/watch", "annotations": marks}


def activitynet(events):
    database = {video: segments("training", *its_events) for video, its_events in events.items()}
    return {"net.json": {"version": "VERSION 1.3", "database": database | {"x": segments("validation", ("y", 1, 2))}}}

"""Runs methods on a suite of open-set tasks, and prints their figures by family.

python benchmarks/suite.py FOLDER [--methods ...] [--tasks PATTERN ...] [--swap TASK] [--add TASK] [--stills]
    [--outliers SOURCE]

FOLDER holds FAMILY-K/train.csv, test.csv and unknown.csv. Each run is the command that a user would type, with
custom:small. Calling again carries on. To compare times, set SOAR_CACHE to an empty folder and name one task.
"""

import argparse
import collections
import csv
import dataclasses
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from tabulate import tabulate

from soar_jax import detection_metrics
from soar_jax.data.motion.flow import mirrored
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.experiment.encoded.focus import FocusRun
from soar_jax.experiment.fitting import reopened
from soar_jax.experiment.training_videos import TrainingVideos
from soar_jax.scoring.focus import FocusHead, Rows, fit_focus
from soar_jax.sources.classes import class_numbers
from soar_jax.sources.listing import read_source
from soar_jax.sources.twins.stills import Stilled
from soar_jax.training.methods import METHODS

Pair = tuple[float, float]
Table = dict[str, dict[str, Pair]]  # by row, then by task
_LAUNCHER = Path(__file__).parents[1] / "launch" / "train.py"
_PARTS = ("train", "test", "unknown")
_NEW_CLIPS = 5


def run(method: str, sources: dict[str, str], workdir: Path) -> dict:
    """Trains and evaluates, unless that is done. Returns metrics.json, with what the command cost under "cost"."""
    cost = workdir.with_name(f"{workdir.name}.json")
    if not cost.exists():
        settings = {"method": method, "test.scene_bias": False} | {f"data.{role}": x for role, x in sources.items()}
        flags = [f"--config.{key}={value}" for key, value in settings.items()]
        start = time.perf_counter()
        command = [sys.executable, str(_LAUNCHER), "--config=custom:small", f"--workdir={workdir}", *flags]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=sys.stderr).pid, 0)
        if status:
            raise SystemExit(f"The run in {workdir} failed; its error is above.")
        spent = {"Seconds": time.perf_counter() - start, "CPU seconds": usage.ru_utime + usage.ru_stime}
        cost.write_text(json.dumps(spent | {"GB": usage.ru_maxrss / 2**20}))
    return json.loads((workdir / "metrics.json").read_text()) | {"cost": json.loads(cost.read_text())}


def sources_of(task: Path) -> dict[str, str]:
    """Names a task's three tables."""
    return {part: str(task / f"{part}.csv") for part in _PARTS}


def swapped(sources: dict[str, str]) -> dict[str, str]:
    """Puts known actions on the unknown videos' backgrounds, and unknown actions on the training videos'."""
    train, test, unknown = (sources[part] for part in _PARTS)
    return {"train": train, "test": f"{test}::scenes={unknown}", "unknown": f"{unknown}::scenes={train}"}


def quality(metrics: dict) -> Pair:
    """Returns the accuracy and the AUROC."""
    return metrics["accuracy"], metrics["unknown"]["unknown"][metrics["score"]]["auroc"]


def ablate(workdir: Path) -> dict[str, Pair]:
    """Fits the head of a finished `focus` run again, with one part left out at a time."""
    with reopened(workdir, {}) as (record, folder):
        encoded = FocusRun(record, folder)
        rows, frozen, _ = encoded.rows_to_fit(TrainingVideos(record, folder), encoded.read_set("train"))
        test, unknown = encoded.read_set("test"), encoded.read_set("unknown/unknown")
    labels = class_numbers(test.about["labels"].tolist(), record.classes)

    def measure(head: FocusHead) -> Pair:
        known, strange = head.complete(test.features), head.complete(unknown.features)
        auroc = detection_metrics(-known["support"][:, 0], -strange["support"][:, 0])["auroc"]
        return np.mean(known["logits"][:, 0].argmax(1) == labels), auroc

    classes = len(record.classes)
    whole, _ = fit_focus(rows, classes, frozen, mirrored)
    unpasted = Rows(*(column[~rows.is_twin] for column in rows))
    short_blocks = rows._replace(flow=rows.flow[:, :2])
    return {
        "appearance alone": measure(dataclasses.replace(whole, flow_weight=0.0)),
        "flow alone": measure(dataclasses.replace(whole, flow_weight=1.0)),
        "without the context": measure(dataclasses.replace(whole, context_share=0.0)),
        "without pasted twins": measure(fit_focus(unpasted, classes, frozen, mirrored)[0]),
        "without the long blocks of flow": measure(fit_focus(short_blocks, classes, frozen, mirrored)[0]),
        "without mirror images": measure(fit_focus(rows, classes, frozen, None)[0]),
        "without erasing the scene": measure(fit_focus(rows, classes, frozen[:0], mirrored)[0]),
    }


def add_class(task: Path, workdir: Path) -> float:
    """Gives a copy of a finished `focus` run five unknown videos as a new class. Returns the command's seconds."""
    sources = sources_of(task)
    rows = [(video.media.name, video.label, video.group) for video in read_source(sources["train"], "train")]
    with tempfile.TemporaryDirectory() as folder:
        for video in read_source(sources["unknown"], "unknown")[:_NEW_CLIPS]:
            clip = Path(folder, Path(video.media.name).name)
            clip.write_bytes(Path(video.media.name).read_bytes() + os.urandom(8))  # so that no cache knows it
            rows.append((str(clip), "new", None))
        with (table := Path(folder, "train.csv")).open("w", newline="") as file:
            csv.writer(file).writerows([("path", "label", "group"), *rows])
        copy = shutil.copytree(workdir, Path(folder, "run"))
        return run("focus", sources | {"train": str(table)}, copy)["cost"]["Seconds"]


def moving_stills(tasks: list[Path]) -> str:
    """Freezes and empties every test video. Only where it then finds motion could `focus` name an action."""
    videos = {video.media for task in tasks for video in read_source(sources_of(task)["test"], "test")}
    viewer = MotionViewer()
    moving = 0
    for twin in (Stilled(media, emptied) for media in videos for emptied in (False, True)):
        footage = twin.open()
        moving += not next(viewer.decode(footage, viewer.views(footage))).is_still
    return f"Motion is found in {moving} of {2 * len(videos)} frozen or emptied test videos."


def by_family(title: str, table: Table) -> str:
    """Lays out the mean of each family's tasks, and the mean of the families, in percent."""
    lines = []
    for row, by_task in table.items():
        families = collections.defaultdict(list)
        for task, pair in by_task.items():
            families[task.rpartition("-")[0]].append(pair)
        means = {family: np.mean(pairs, axis=0) for family, pairs in families.items()}
        means["Mean"] = np.mean(list(means.values()), axis=0)
        lines.append({title: row} | {name: f"{100 * a:.1f} / {100 * b:.1f}" for name, (a, b) in means.items()})
    return tabulate(lines, "keys", "github")


def main(options: argparse.Namespace) -> None:
    """Runs what is missing, and prints every table."""
    tasks = sorted({task for pattern in options.tasks for task in options.folder.absolute().glob(pattern)})
    if not tasks:
        raise SystemExit(f"{options.folder} holds no such task.")
    qualities: Table = collections.defaultdict(dict)
    rejections: Table = collections.defaultdict(dict)
    runs = []
    for method, task in ((method, task) for method in options.methods for task in tasks):
        workdir = options.out / method / task.name
        metrics = run(method, sources_of(task), workdir)
        qualities[method][task.name] = accuracy, auroc = quality(metrics)
        rejections[method][task.name] = metrics["rejected"]["test"], metrics["rejected"]["unknown/unknown"]
        runs.append({"Run": f"{method}, {task.name}", "Accuracy": 100 * accuracy, "AUROC": 100 * auroc})
        runs[-1] |= metrics["cost"]
        for row, pair in ablate(workdir).items() if method == "focus" else ():
            qualities[f"focus, {row}"][task.name] = pair
        if method == "focus" and options.outliers:
            sources = sources_of(task) | {"outliers": options.outliers}
            exposed = run(method, sources, options.out / "focus-exposed" / task.name)
            qualities["focus, with outliers"][task.name] = quality(exposed)
    print(tabulate(runs, "keys", "github", floatfmt=".1f"), end="\n\n")
    print(by_family("Accuracy / AUROC", qualities), by_family("Rejected known / unknown", rejections), sep="\n\n")
    for method in options.methods if options.swap else ():
        sources = swapped(sources_of(options.folder.absolute() / options.swap))
        accuracy, auroc = quality(run(method, sources, options.out / method / f"{options.swap}-swapped"))
        print(f"{method} on {options.swap} with swapped backgrounds: {100 * accuracy:.1f} / {100 * auroc:.1f}")
    if options.add:
        seconds = add_class(options.folder.absolute() / options.add, options.out / "focus" / options.add)
        print(f"Adding a class of {_NEW_CLIPS} clips to {options.add} takes {seconds:.1f} s.")
    if options.stills:
        print(moving_stills(tasks))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/suite"))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=["focus", "anchored", "soar", "edl"])
    parser.add_argument("--tasks", nargs="+", default=["*-*"], metavar="PATTERN")
    parser.add_argument("--swap", metavar="TASK", help="also measure this task with swapped backgrounds")
    parser.add_argument("--outliers", metavar="SOURCE", help="also fit focus with these outliers")
    parser.add_argument("--add", metavar="TASK", help="also time adding a class to the focus run of this task")
    parser.add_argument("--stills", action="store_true", help="also freeze and empty the test videos")
    main(parser.parse_args())

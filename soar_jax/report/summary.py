"""A run's results as text."""

from typing import Any

from tabulate import tabulate

from soar_jax.data.overlap import overlap_sentences
from soar_jax.runtime.errors import some_of
from soar_jax.scoring.threshold import Calibration

HEADINGS = {
    "auroc": "AUROC",
    "fpr95": "FPR95",
    "tpr10": "TPR@10",
    "aupr": "AUPR",
    "aupr_1to5": "AUPR 1:5",
    "oscr": "OSCR",
    "open_f1_calibrated": "Open F1",
}


def headings_of(metrics: dict[str, Any]) -> dict[str, str]:
    """Returns the headings of the figures that a run has. Open F1 needs videos that are set apart for a threshold."""
    return {key: heading for key, heading in HEADINGS.items() if key != "open_f1_calibrated" or "rejected" in metrics}


def with_interval(share: float, interval: list[float]) -> str:
    """Formats a share and its 95% interval."""
    return f"{share:.1%} (95%: {interval[0]:.1%} to {interval[1]:.1%})"


def cautions(metrics: dict[str, Any]) -> list[str]:
    """Returns a sentence for each reason not to take a run's figures at face value."""
    sentences = [f"{sentence}. The figures are not those of new videos." for sentence in overlap_sentences(metrics)]
    if untested := metrics["untested_classes"]:
        sentences.append(f"The accuracy says nothing of {some_of(untested)}: there is no test video of that class.")
    if unlearned := metrics.get("unlearned_classes"):
        sentences.append(
            f"The model names no video of {some_of(unlearned)} rightly, not even those that it trained on."
        )
    return sentences + metrics["notes"]


def event_lines(events: dict[str, Any]) -> list[str]:
    """Puts the figures for recordings into words."""
    shown = {
        key: "n/a" if events[key] is None else f"{events[key]:.1%}"
        for key in ("f1", "precision", "recall", "unknown_caught")
    }
    counts = events["counts"]
    return [
        f"Events in {events['recordings']} recording(s): F1 {shown['f1']}, precision {shown['precision']} of "
        f"{counts['named']} named, recall {shown['recall']} of {counts['known']} known",
        f"{events['false_per_hour']:.1f} false alarms an hour; {events['named_in_idle_time']} lie in unlabelled "
        f"time. It catches {shown['unknown_caught']} of {counts['unknown']} unknown actions.",
    ]


def summary(metrics: dict[str, Any]) -> str:
    """Lays a run's metrics out for a terminal."""
    counts = metrics["videos"]
    lines = []
    headings = headings_of(metrics)
    for name, kind in (("test", "known"), ("shifted", "shifted")):
        if closed := metrics if name == "test" else metrics.get(name):
            accuracy = with_interval(closed["accuracy"], closed["accuracy_interval"])
            lines.append(f"Accuracy {accuracy} on {counts[name]} {kind} videos")
    for name, by_score in metrics["unknown"].items():
        auroc = with_interval(by_score[metrics["score"]]["auroc"], metrics["intervals"][name]["auroc"])
        lines.append(f"AUROC {auroc} against {name}")
    tables = {f"{name} ({counts[f'unknown/{name}']} videos)": table for name, table in metrics["unknown"].items()}
    for title, by_score in (tables | ({"Mean of the sets": metrics["mean"]} if "mean" in metrics else {})).items():
        rows = [
            [score + " *" * (score == metrics["score"]), *(f"{values[key]:.1%}" for key in headings)]
            for score, values in by_score.items()
        ]
        lines += ["", tabulate(rows, [title, *headings.values()], colalign=["left", *["right"] * len(headings)])]
    if metrics["unknown"]:
        lines.append("* The method's own score. Unknown is the positive class.")
    lines += ["", Calibration(**metrics["calibration"]).describe()]
    for name, share in metrics.get("rejected", {}).items():
        rejected = with_interval(share, metrics["rejected_intervals"][name])
        lines.append(f"It rejects {rejected} of {name.removeprefix('unknown/')}.")
    if "events" in metrics:
        lines += ["", *event_lines(metrics["events"])]
    if suspects := [each["id"] for each in metrics.get("suspects", [])]:
        lines.append(f"Cross-validation doubts the label of {len(suspects)} training video(s): {some_of(suspects)}")
    for name, reasons in metrics["unreadable"].items():
        if reasons:
            lines.append(f"Not counted: {len(reasons)} unreadable video(s) of {name}: {some_of(list(reasons))}")
    lines += [f"{name}: {sentence}" for name, sentences in metrics["passed_over"].items() for sentence in sentences]
    lines += [f"Warning: {sentence}" for sentence in cautions(metrics)]
    return "\n".join(lines)

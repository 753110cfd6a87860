"""A run's results as text."""

from typing import Any

from tabulate import tabulate

from soar_jax.errors import some_of
from soar_jax.evaluation.calibration import Calibration

HEADINGS = {
    "auroc": "AUROC",
    "fpr95": "FPR95",
    "tpr10": "TPR@10",
    "aupr": "AUPR",
    "aupr_1to5": "AUPR 1:5",
    "oscr": "OSCR",
    "open_f1": "Open F1",
}


def summary(metrics: dict[str, Any]) -> str:
    counts, lines = metrics["videos"], []
    for name, kind in (("test", "known"), ("shifted", "shifted")):
        if closed := metrics if name == "test" else metrics.get(name):
            low, high = closed["accuracy_interval"]
            lines.append(
                f"Accuracy {closed['accuracy']:.1%} on {counts[name]} {kind} videos (95%: {low:.1%} to {high:.1%})"
            )
    tables = {f"{name} ({counts[f'unknown/{name}']} videos)": table for name, table in metrics["unknown"].items()}
    for title, by_score in (tables | ({"Mean of the sets": metrics["mean"]} if "mean" in metrics else {})).items():
        rows = [
            [score + " *" * (score == metrics["score"]), *(f"{values[key]:.1%}" for key in HEADINGS)]
            for score, values in by_score.items()
        ]
        headings = [title, *HEADINGS.values()]
        lines += ["", tabulate(rows, headings, colalign=["left", *["right"] * len(HEADINGS)])]
    if metrics["unknown"]:
        lines.append("* The method's own score. Unknown is the positive class.")
    lines += ["", Calibration(**metrics["calibration"]).describe()]
    if "rejected" in metrics:
        shares = [f"{share:.1%} of {name.removeprefix('unknown/')}" for name, share in metrics["rejected"].items()]
        lines.append(f"It rejects {', '.join(shares)}.")
    for name, reasons in metrics["unreadable"].items():
        if reasons:
            lines.append(f"Not counted: {len(reasons)} unreadable video(s) of {name}: {some_of(list(reasons))}")
    return "\n".join(lines)

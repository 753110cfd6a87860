"""The README of an export, for someone who has only that folder."""

from typing import Any

from soar_jax.runtime.storage import markdown_text
from soar_jax.scoring.threshold import Calibration

_CREDITS = {
    "vjepa2": "`encoder.safetensors` holds most of V-JEPA 2 (Assran et al., 2025), whose licence is MIT.",
    "anchor": "`weights.safetensors` includes DINOv2 (Oquab et al., 2024), whose licence is Apache 2.0.",
}


def model_card(record: dict[str, Any], metrics: dict[str, Any] | None) -> str:
    """Describes a model by its record, and by its run's metrics if there are any."""
    encoders = record.get("encoders", [])
    contents = [_CREDITS[name] for name in encoders if name in _CREDITS]
    if encoders or record["score"]["rule"] == "knn":
        contents.append("`weights.safetensors` holds features of training videos, but no frames.")
    if record.get("examples"):
        contents.append("`model.json` holds the names of training videos, for explanations.")
    sections = [
        "# An open-set action recogniser",
        "It names the action in a video, or says that it is unknown. With soar_jax installed, it needs no network:",
        "```sh\nsoar predict --workdir=THIS_FOLDER VIDEO...\n```",
        "## Classes",
        "\n".join(f"- {markdown_text(name)}" for name in record["classes"]),
        "## Threshold",
        markdown_text(Calibration(**record["calibration"]).describe()),
        "## Measured",
        "\n".join(f"- {line}" for line in _figures(metrics)),
        "Videos from other cameras, places or people can fare worse. Measure it on yours before you rely on it.",
        *(["## Contents", *contents] if contents else []),
    ]
    return "\n\n".join(sections) + "\n"


def _figures(metrics: dict[str, Any] | None) -> list[str]:
    if metrics is None or "overlap" not in metrics:
        return ["No figures were recorded for this model and threshold."]

    def percent(share: float, interval: list[float]) -> str:
        return f"{share:.1%} (95% interval: {interval[0]:.1%} to {interval[1]:.1%})"

    accuracy = percent(metrics["accuracy"], metrics["accuracy_interval"])
    lines = [f"Accuracy on {metrics['videos']['test']} known videos: {accuracy}"]
    for name, by_score in metrics["unknown"].items():
        auroc = percent(by_score[metrics["score"]]["auroc"], metrics["intervals"][name]["auroc"])
        lines.append(f"AUROC by {markdown_text(metrics['score'])} against {markdown_text(name)}: {auroc}")
    if metrics["overlap"]:
        lines.append("Its sets share videos or groups, so these figures may be too high.")
    return lines + [markdown_text(note) for note in metrics["notes"]]

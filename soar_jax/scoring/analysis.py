"""From saved outputs to every score, metric and curve. No network runs here."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from soar_jax.runtime.errors import SoarError
from soar_jax.scoring import intervals, metrics, rules, scene_bias
from soar_jax.scoring.judge import Judge
from soar_jax.scoring.openness import open_macro_f1, training_thresholds
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.scores import Reference, ScoreMaker, fit_score
from soar_jax.scoring.threshold import Calibration, by_class, conformal_threshold
from soar_jax.sources.classes import class_numbers

_ROC_POINTS = np.linspace(0, 1, 201)


class Subset(NamedTuple):
    """Some videos of an unknown set, reported as a set of their own."""

    parent: str
    rows: np.ndarray | slice


@dataclasses.dataclass(frozen=True)
class Analysis:
    """All that is computed from a run's outputs."""

    metrics: dict[str, Any]  # metrics.json
    curves: dict[str, Any]  # by unknown set and score: the ROC and openness curves
    scores: dict[str, dict[str, np.ndarray]]  # by set and score
    answers: dict[str, np.ndarray]  # by set: the best known class
    truths: np.ndarray  # the test videos' classes
    unknown_sets: dict[str, Subset]
    deciding: str  # the score that has the threshold
    threshold: float  # the calibrated one, unless the test videos set that


def analyse(
    sets: dict[str, Outputs],
    reference: Reference,
    classes: list[str],
    score_makers: Mapping[str, ScoreMaker],
    default: str,
    subsets: dict[str, Subset],
    calibration: Calibration | None = None,
) -> Analysis:
    """Computes every score, metric and curve.

    `sets` has "train", "test", any "shifted", "calibration" and "unknown/NAME".
    """
    scores = _score(sets, reference, score_makers, default)
    thresholds = {score: training_thresholds(values) for score, values in scores["train"].items()}
    if calibration and calibration.independent:
        for score, values in scores["calibration"].items():
            thresholds[score]["calibrated"] = conformal_threshold(values, calibration.rejection)
    analysis = _analyse_scores(sets, scores, thresholds, reference.evidence, classes, default, subsets, calibration)
    named = rules.ranking(sets["train"], reference.evidence)[:, 0]
    unlearned = np.setdiff1d(reference.classes, named[named == reference.classes])
    analysis.metrics["unlearned_classes"] = [classes[number] for number in unlearned]
    return analysis


def analyse_judge(sets: dict[str, Outputs], judge: Judge) -> Analysis:
    """Does the same for a stored model, without its training videos, by its own score and threshold alone."""
    calibration = judge.calibration
    if not calibration.independent:  # it was set on the test videos of its own run, and these are others
        calibration = calibration._replace(source="calibration")
    score = calibration.score
    scores = {name: {score: np.asarray(judge.scorer(videos), np.float64)} for name, videos in sets.items()}
    thresholds = {score: {"calibrated": calibration.threshold}}
    return _analyse_scores(sets, scores, thresholds, judge.evidence, judge.classes, score, {}, calibration)


def _analyse_scores(
    sets: dict[str, Outputs],
    scores: dict[str, dict[str, np.ndarray]],
    thresholds: dict[str, dict[str, float]],
    evidence: str | None,
    classes: list[str],
    default: str,
    subsets: dict[str, Subset],
    calibration: Calibration | None,
) -> Analysis:
    rankings = {name: rules.ranking(videos, evidence)[:, :5] for name, videos in sets.items() if name != "train"}
    truths = {
        name: np.array(class_numbers(sets[name].labels.tolist(), classes)) for name in {"test", "shifted"} & set(sets)
    }
    closed = {name: _closed_set(sets[name], rankings[name], truth, evidence) for name, truth in truths.items()}
    results: dict[str, Any] = closed["test"] | {
        "score": default,
        "unknown": {},
        "intervals": {},
        "separation": {},
        "scene_bias": {},
    }
    results |= {"thresholds": thresholds, "cka": {}} | ({"shifted": closed["shifted"]} if "shifted" in closed else {})
    whole = {name.removeprefix("unknown/"): Subset(name, slice(None)) for name in sets if name.startswith("unknown/")}
    answers = {name: ranking[:, 0] for name, ranking in rankings.items()}
    deciding = calibration.score if calibration else default
    threshold = calibration.threshold if calibration and calibration.independent else thresholds[deciding]["train_95"]
    results["classes"] = by_class(scores["test"][deciding] > threshold, answers["test"], truths["test"], classes)
    results["untested_classes"] = [name for name in classes if name not in results["classes"]]
    if calibration:
        results["calibration"] = calibration._asdict()
    if calibration and calibration.independent:
        judged = [name for name in sets if name not in ("train", "calibration")]
        rejected = {name: scores[name][deciding] > threshold for name in judged}
        results["rejected"] = {name: float(flags.mean()) for name, flags in rejected.items()}
        results["rejected_intervals"] = {
            name: intervals.accuracy_interval(flags, sets[name].groups) for name, flags in rejected.items()
        }
    analysis = Analysis(results, {}, scores, answers, truths["test"], whole | subsets, deciding, threshold)
    for name, subset in analysis.unknown_sets.items():
        _open_set(analysis, name, subset, sets, len(classes))
    if len(whole) > 1:
        tables = [results["unknown"][name] for name in whole]
        results["mean"] = {
            score: {key: float(np.mean([table[score][key] for table in tables])) for key in values}
            for score, values in tables[0].items()
        }
    with_scenes = {
        name: videos for name, videos in sets.items() if videos.scene_features is not None and name != "calibration"
    }
    if {"train", "test"} <= set(with_scenes):
        _scenes(analysis, with_scenes)
    return analysis


def _score(
    sets: dict[str, Outputs],
    reference: Reference,
    makers: Mapping[str, ScoreMaker],
    default: str,
) -> dict[str, dict[str, np.ndarray]]:
    scores: dict[str, dict[str, np.ndarray]] = {name: {} for name in sets}
    for score in sorted(makers, key=lambda score: score != default):
        if (scorer := fit_score(makers, score, reference) if score == default else makers[score](reference)) is None:
            continue
        for name, videos in sets.items():
            scores[name][score] = values = np.asarray(scorer(videos), np.float64)
            if values.shape != videos.ids.shape or not np.isfinite(values).all():
                raise SoarError(
                    f"The score {score} must give one finite number for each video, and did not for {name}."
                )
    return scores


def _closed_set(videos: Outputs, ranking: np.ndarray, truths: np.ndarray, evidence: str | None) -> dict[str, Any]:
    right = ranking[:, 0] == truths
    return {
        "accuracy": float(right.mean()),
        "accuracy_interval": intervals.accuracy_interval(right, videos.groups),
        "top5": float((ranking == truths[:, None]).any(1).mean()),
        "calibration_error": metrics.calibration_error(rules.probabilities(videos, evidence).max(1), right),
    }


def _open_set(analysis: Analysis, name: str, subset: Subset, sets: dict[str, Outputs], classes: int) -> None:
    results = analysis.metrics
    (parent, rows) = subset
    labels = sets[parent].labels[rows]
    known_answers = analysis.answers["test"]
    answers = analysis.answers[parent][rows]
    results["unknown"][name] = {}
    results["separation"][name] = {}
    analysis.curves[name] = {}
    for score, known in analysis.scores["test"].items():
        unknown = analysis.scores[parent][score][rows]
        open_f1 = {
            kind: open_macro_f1(
                analysis.truths,
                np.where(known > threshold, classes, known_answers),
                labels,
                np.where(unknown > threshold, classes, answers),
                classes,
            )
            for kind, threshold in results["thresholds"][score].items()
        }
        drawn = open_f1["calibrated" if "calibrated" in open_f1 else "train_95"]
        results["unknown"][name][score] = metrics.detection_metrics(known, unknown) | {
            "aupr_1to5": metrics.aupr_at_ratio(known, unknown, 5),
            "oscr": metrics.oscr(known, known_answers == analysis.truths, unknown),
        }
        if "train_95" in open_f1:
            results["unknown"][name][score] |= {
                "open_f1": open_f1["train_95"].mean,
                "open_f1_spread": open_f1["train_95"].spread,
                "open_f1_at_train_max": open_f1["train_max"].mean,
            }
        if "calibrated" in open_f1:
            results["unknown"][name][score]["open_f1_calibrated"] = drawn.mean
        results["separation"][name][score] = metrics.symmetric_kl(known, unknown)
        analysis.curves[name][score] = {
            "fpr": _ROC_POINTS.tolist(),
            "tpr": np.interp(_ROC_POINTS, *metrics.roc_curve(known, unknown)).round(5).tolist(),
            "openness": drawn.openness.round(5).tolist(),
            "f1": drawn.f1.round(5).tolist(),
        }
        if score == results["score"]:
            groups = sets["test"].groups, sets[parent].groups[rows]
            results["intervals"][name] = intervals.detection_intervals(known, unknown, *groups)


def _scenes(analysis: Analysis, sets: dict[str, Outputs]) -> None:
    scenes = {name: np.asarray(videos.scene_features) for name, videos in sets.items()}
    analysis.metrics["cka"] = {
        name: scene_bias.cka(sets[name].features, scenes[name]) for name in sets if name != "train"
    }
    known_at = scene_bias.place(scenes["test"], sets["test"].labels, scenes["train"])
    for name, (parent, rows) in analysis.unknown_sets.items():
        if parent not in sets:
            continue
        unknown_at = scene_bias.place(scenes[parent][rows], sets[parent].labels[rows], scenes["train"])
        if known_at and unknown_at:
            analysis.metrics["scene_bias"][name] = {
                score: scene_bias.scene_bias(known, analysis.scores[parent][score][rows], known_at, unknown_at)
                for score, known in analysis.scores["test"].items()
            }

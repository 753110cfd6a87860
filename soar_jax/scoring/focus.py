"""The head of the method `focus`: a kernel regression on each stream of features, weighted by cross-validation.

Appearance has two: one is taught to ignore the scene, and the other, "context", may use it, as the scene often helps.
Views in which nothing moves have a stream of their own, which exists only if a class is itself motionless.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax

from soar_jax.runtime.storage import Arrays
from soar_jax.runtime.vectors import unit
from soar_jax.scoring.ridge import OUTLIER, ExactRidge, KernelRidge, balanced_weights, kernel

_INPUTS = {"appearance": "appearance", "context": "appearance", "flow": "flow", "still": "appearance"}  # by stream
Mirror = Callable[[np.ndarray], np.ndarray]  # from flow features to those of the mirror image
_APPEARANCE_PARTS, _FLOW_PARTS, _STILL_PARTS = (1.0, 0.25, 0.25), (1.0, 0.5, 1.5), (1.0, 0.0, 0.0)
_SHARPNESS, _RIDGE = 1.5, 0.01
_FEWEST_LANDMARKS, _LANDMARKS_PER_CLASS, _MOST_LANDMARKS = 2048, 8, 4096
_MOST_EXACT = 3072  # rows: up to here, taking all as landmarks is the quicker way
_FOLDS = 10
_LEAST_SYMMETRY = 0.8
_FLOW_PREFERENCE, _ERROR_POWER, _LEAST_FLOW_WEIGHT = 4.0, 3.0, 0.3
_CONTEXT_SHARE = 0.4
_GENTLENESS = 5.0  # of the erasure: a still direction with this many times the mean variance is halved
_TEMPERATURES = np.geomspace(2, 20, 12)
_HALF_OUTPUT_SIZE = 10  # videos of a class at which its outputs are taken to reach half of their height
_FEWEST_COUNTED = 3  # so that a lone video does not get a huge gain
_SAME_VIDEO = 0.9999  # the likeness of the flow, which no precision changes
_NO_SUPPORT = -1.0  # of a view that no stream judges, and the least of any other


class Rows(NamedTuple):
    """What a head is fitted on: one view of each of N videos."""

    appearance: np.ndarray  # [N, 3, D]
    flow: np.ndarray  # [N, 3, W]
    is_still: np.ndarray  # bool [N]
    labels: np.ndarray  # [N]: class numbers, or `OUTLIER`
    groups: np.ndarray  # [N]: the same number for videos that share a person or a recording
    is_twin: np.ndarray  # bool [N]: an altered copy of another row, such as one on another background
    is_fitted: np.ndarray  # bool [N]: the others are only judged


class _Targets(NamedTuple):
    labels: np.ndarray  # [N]
    is_twin: np.ndarray  # [N]
    is_fitted: np.ndarray  # [N]
    is_typical: np.ndarray  # [N]: their mean is the centre
    folds: np.ndarray  # [N]
    classes: int


class Stream(NamedTuple):
    """A kernel regression from one kind of feature [N, parts, width] to the classes."""

    centre: np.ndarray  # [parts, width]
    part_weights: np.ndarray  # [parts]
    erased: np.ndarray  # [parts, K, width]: orthogonal directions, whose squared lengths are the shares removed
    landmarks: np.ndarray = np.empty(0)  # [M, parts * width]
    coefficients: np.ndarray = np.empty(0)  # [M, C]
    landmark_rows: np.ndarray = np.empty(0)  # [M]: which of the fitted rows they are, or mirror

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """Computes outputs [N, C], near 1 for a video's class and near 0 for the others."""
        return self.likeness(features) @ self.coefficients

    def likeness(self, features: np.ndarray) -> np.ndarray:
        """Computes the kernel [N, M] with the landmarks."""
        return kernel(self.points(features), self.landmarks, _SHARPNESS)

    def points(self, features: np.ndarray) -> np.ndarray:
        """Turns features into unit vectors, float32 [N, parts * width]."""
        # An older model knows only the first parts.
        parts = features[:, : len(self.centre)].astype(np.float32)
        parts -= self.centre
        if self.erased.size:
            by_part = parts.swapaxes(0, 1)
            by_part -= (by_part @ self.erased.swapaxes(1, 2)) @ self.erased
        # Each part gets the length of its weight, and the whole that of 1, in one pass over the values.
        lengths = np.sqrt(np.vecdot(parts, parts))
        parts *= (unit(self.part_weights * (lengths > 0)) / (lengths + 1e-12))[..., None]
        return parts.reshape(len(parts), self.centre.size)


@dataclasses.dataclass(frozen=True)
class FocusHead:
    """Has the streams "appearance", "context" and "flow" if any video moves, and "still" if a class does not."""

    streams: dict[str, Stream]
    flow_weight: float
    temperature: float  # from outputs to logits
    motionless: np.ndarray  # bool [C]
    context_share: float = 0.0  # of what the flow leaves; an older model has no context

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        """Undoes `to_arrays`."""
        names = sorted({key.partition("/")[0] for key in arrays if "/" in key})
        streams = {name: Stream(*(arrays[f"{name}/{field}"] for field in Stream._fields)) for name in names}
        flow_weight, temperature, *context_share = arrays["constants"].tolist()
        return cls(streams, flow_weight, temperature, arrays["motionless"], *context_share)

    def to_arrays(self) -> Arrays:
        """Returns its values by name, for storing."""
        constants = np.array([self.flow_weight, self.temperature, self.context_share])
        arrays = {"constants": constants, "motionless": self.motionless}
        for name, stream in self.streams.items():
            arrays |= {f"{name}/{field}": values for field, values in stream._asdict().items()}
        return arrays

    def describe(self) -> dict[str, Any]:
        """Returns its entries in metrics.json."""
        return {"flow_weight": self.flow_weight}

    def complete(self, features: Arrays) -> Arrays:
        """Computes `logits`, `view_features` and the `support` for any class from features [N, 1, ...]."""
        appearance, is_still = features["appearance"][:, 0], features["is_still"][:, 0]
        outputs = {name: stream(features[_INPUTS[name]][:, 0]) for name, stream in self.streams.items()}
        return self.combine(outputs, appearance, is_still)

    def combine(self, by_stream: Arrays, appearance: np.ndarray, is_still: np.ndarray) -> Arrays:
        """Does the same from the streams' outputs [N, C]."""
        outputs = np.zeros((len(is_still), len(self.motionless)), np.float32)
        support = np.zeros(len(is_still), np.float32)
        is_judged = np.zeros(len(is_still), bool)
        for name, values in by_stream.items():
            applies = is_still == (name == "still")
            outputs += self.weight_of(name) * applies[:, None] * values
            # The streams need not agree: they differ on a known action in another class's scene.
            support += self.weight_of(name) * applies * _support(values)
            is_judged |= applies
        support[~is_judged] = _NO_SUPPORT
        found = {"logits": self.temperature * outputs, "view_features": appearance[:, 0], "support": support}
        return {name: values[:, None] for name, values in found.items()}

    def weight_of(self, stream: str) -> float:
        """Returns a stream's share in the answers for the views that it applies to."""
        rest = 1 - self.flow_weight
        context = self.context_share * rest
        return {"appearance": rest - context, "context": context, "flow": self.flow_weight, "still": 1.0}[stream]

    def embed(self, features: Arrays) -> np.ndarray:
        """Turns features [N, 1, ...] into unit vectors [N, D], which are as alike as the head finds the videos."""
        names = sorted(set(self.streams) - {"still"}) or ["still"]
        points = (
            self.weight_of(name) ** 0.5 * self.streams[name].points(features[_INPUTS[name]][:, 0]) for name in names
        )
        return unit(np.hstack(list(points)))

    def has_seen(self, features: Arrays) -> np.ndarray:
        """Tells for each of N videos, by its features [N, 1, ...], whether it is one of the landmarks."""
        moves = ~features["is_still"][:, 0]
        if "flow" not in self.streams:
            return np.zeros_like(moves)
        return moves & (self.streams["flow"].likeness(features["flow"][:, 0]).max(1) > _SAME_VIDEO)

    def nearest_rows(self, features: Arrays) -> np.ndarray:
        """Orders the fitted rows that are landmarks by their likeness to one view, whose features are [1, 1, ...]."""
        inputs = {name: _INPUTS[name] for name in self.streams if (name == "still") == features["is_still"].all()}
        total = np.zeros(max((self.streams[name].landmark_rows.max() + 1 for name in inputs), default=0))
        for name, key in inputs.items():
            stream, best = self.streams[name], np.zeros_like(total)
            np.maximum.at(best, stream.landmark_rows, stream.likeness(features[key][:, 0])[0])
            total += self.weight_of(name) * best
        return np.argsort(-total, kind="stable")[: np.count_nonzero(total)]


def motionless_classes(labels: np.ndarray, is_still: np.ndarray, classes: int) -> np.ndarray:
    """Tells for each class [C] whether nothing moves in at least half of its videos."""
    return 2 * np.bincount(labels, is_still, classes) >= np.maximum(np.bincount(labels, minlength=classes), 1)


def fit_focus(rows: Rows, classes: int, frozen: np.ndarray, mirror: Mirror | None) -> tuple[FocusHead, Arrays]:
    """Fits the head. Also returns what it would `complete` for each row, had it been fitted without the row's group.

    `frozen` [K, 3, D] is the appearance of some training videos with their middle frame frozen, and K may be 0.
    """
    known = (rows.labels != OUTLIER) & ~rows.is_twin
    motionless = motionless_classes(rows.labels[known], rows.is_still[known], classes)
    folds = make_folds(rows.labels, rows.groups)
    streams, held_out = {}, {}

    def fit(name: str, chosen: np.ndarray, labels: np.ndarray, is_typical: np.ndarray, **how: Any) -> None:
        targets = _Targets(labels, rows.is_twin, rows.is_fitted, is_typical, folds, classes)
        features = getattr(rows, _INPUTS[name])
        streams[name], held_out[name] = _fit_stream(features, np.flatnonzero(chosen), targets, **how)

    flow_weight, moving = 0.5, ~rows.is_still
    if (judged := known & moving).any():
        # Outliers would pull the centre away, and make the known videos look more alike.
        fit_moving = functools.partial(fit, labels=rows.labels, is_typical=judged)
        fit_moving("appearance", moving, parts=_APPEARANCE_PARTS, frozen=frozen)
        # Outliers in the context would count against the known videos that share their scenes.
        unaltered = moving & (rows.labels != OUTLIER) & ~(rows.is_twin & rows.is_fitted)
        fit_moving("context", unaltered, parts=_APPEARANCE_PARTS)
        fit_moving("flow", moving, parts=_FLOW_PARTS, mirror=mirror)
        errors = {name: _error(outputs[judged], rows.labels[judged]) for name, outputs in held_out.items()}
        # Cross-validation cannot see that appearance leans on the scene, so appearance must win by a clear margin.
        looks = (1 - _CONTEXT_SHARE) * errors["appearance"] + _CONTEXT_SHARE * errors["context"]
        odds = _FLOW_PREFERENCE * (looks / errors["flow"]) ** _ERROR_POWER
        flow_weight = max(odds / (1 + odds), _LEAST_FLOW_WEIGHT)
    if motionless.any():
        labels = np.where(known & motionless[rows.labels], rows.labels, OUTLIER)
        fit("still", rows.is_still, labels, rows.is_still & ~rows.is_twin, parts=_STILL_PARTS)

    head = FocusHead(streams, flow_weight, 1.0, motionless, _CONTEXT_SHARE)
    outputs = head.combine(held_out, rows.appearance, rows.is_still)["logits"][known, 0]
    head = dataclasses.replace(head, temperature=_likeliest_temperature(outputs, rows.labels[known]))
    return head, head.combine(held_out, rows.appearance, rows.is_still)


def make_folds(labels: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Deals the groups to folds [N], class by class, so that a class's groups lie in different folds."""
    _, first_rows, groups = np.unique(groups, return_index=True, return_inverse=True)
    turns = np.argsort(np.argsort(labels[first_rows], kind="stable"))
    return turns[groups] % _FOLDS


def _fit_stream(
    features: np.ndarray,
    chosen: np.ndarray,
    targets: _Targets,
    parts: tuple[float, ...],
    frozen: np.ndarray | None = None,
    mirror: Mirror | None = None,
) -> tuple[Stream, np.ndarray]:
    """Fits a stream to the rows with the `chosen` numbers. Also returns held-out outputs [N, C], 0 for other rows."""
    labels, is_twin, is_fitted, is_typical, folds, classes = targets
    real = chosen[~is_twin[chosen]]
    centre = features.mean(0, dtype=np.float32, where=is_typical[:, None, None])
    erased = _still_directions(features[:0] if frozen is None else frozen)
    stream = Stream(centre, np.array(parts[: len(centre)], np.float32), erased)
    # More videos show both directions by themselves.
    reflected = real if mirror and 2 * len(real) <= _FEWEST_LANDMARKS else real[:0]
    sources = np.r_[chosen, reflected]  # the row behind each one that the regression has

    def points(some: np.ndarray) -> np.ndarray:
        values = features[sources[some]]
        if mirror:
            values[some >= len(chosen)] = mirror(values[some >= len(chosen)])
        return stream.points(values)

    most = int(np.clip(_LANDMARKS_PER_CLASS * classes, _FEWEST_LANDMARKS, _MOST_LANDMARKS))
    ridge: ExactRidge | KernelRidge
    if len(sources) <= max(most, _MOST_EXACT):
        ridge = ExactRidge(points(np.arange(len(sources))), labels[sources], classes, _SHARPNESS, _RIDGE)
    else:
        ridge = KernelRidge(points, labels[sources], classes, _SHARPNESS, _RIDGE, most)
    held_out = np.zeros((len(labels), classes), np.float32)
    coefficients, outputs = ridge.cross_validate(
        np.r_[is_fitted[chosen], np.zeros(len(reflected), bool)], folds[sources]
    )
    held_out[chosen] = outputs[: len(chosen)]
    if len(reflected):
        is_symmetric = _is_symmetric(labels[real], held_out[real], outputs[len(chosen) :])
        coefficients, outputs = ridge.cross_validate(np.r_[is_fitted[chosen], is_symmetric], folds[sources])
        held_out[chosen] = outputs[: len(chosen)]
    gains = _rare_class_gains(held_out[real], labels[real])
    held_out *= gains
    fitted = {"landmarks": ridge.landmarks, "landmark_rows": sources[ridge.landmark_rows]}
    return stream._replace(coefficients=coefficients * gains, **fitted), held_out


def _is_symmetric(labels: np.ndarray, outputs: np.ndarray, mirrored: np.ndarray) -> np.ndarray:
    """Tells for each row [N] whether its class's mirror images already pass for it. A swipe to the left's do not."""
    is_symmetric = np.zeros(len(labels), bool)
    for label in np.unique(labels[labels != OUTLIER]):
        own = labels == label
        is_symmetric[own] = mirrored[own, label].mean() > _LEAST_SYMMETRY * outputs[own, label].mean()
    return is_symmetric


def _support(outputs: np.ndarray) -> np.ndarray:
    """Computes 1 less the distance [N] from outputs [N, C] to the nearest class's target. Going past 1 is no fault."""
    is_best = outputs.argmax(1)[:, None] == np.arange(outputs.shape[1])
    distances = np.linalg.norm(np.minimum(outputs, 1) - is_best, axis=1)
    return np.maximum(1 - distances, _NO_SUPPORT)


def _rare_class_gains(held_out: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Finds the factors [C] that lift each class's held-out outputs [N, C] to those of the largest class.

    The regression nearly interpolates, so weights do not help a class of few videos. A factor goes no further than a
    class's size explains, or a class that is merely hard would take the others' videos.
    """
    members = labels[:, None] == np.arange(held_out.shape[1])
    sizes = members.sum(0)
    heights = (held_out * members).sum(0) / np.maximum(sizes, 1)
    shortfalls = 1 + _HALF_OUTPUT_SIZE / np.maximum(sizes, _FEWEST_COUNTED)
    gains = heights[sizes.argmax()] / np.maximum(heights, 1e-3)
    return gains.clip(1, shortfalls / shortfalls.min()).astype(np.float32)


def _still_directions(frozen: np.ndarray) -> np.ndarray:
    """SOAR's idea in closed form: each principal direction of still pictures is to shrink by s² / (s² + 5 mean s²)."""
    if len(frozen) < 2:
        return np.zeros((frozen.shape[1], 0, frozen.shape[2]), np.float32)
    centred = frozen - frozen.mean(0, dtype=np.float32)
    _, spreads, directions = np.linalg.svd(centred.swapaxes(0, 1), full_matrices=False)
    variances = np.square(spreads)
    shares = variances / (variances + _GENTLENESS * variances.mean(1, keepdims=True) + 1e-12)
    return np.sqrt(shares)[..., None] * directions


def _error(outputs: np.ndarray, labels: np.ndarray) -> float:
    """The squared error of outputs [N, C], with all classes weighing the same."""
    errors = np.square(outputs - (labels[:, None] == np.arange(outputs.shape[1]))).sum(1)
    return float(np.average(errors, weights=balanced_weights(labels))) + 1e-6


def _likeliest_temperature(outputs: np.ndarray, labels: np.ndarray) -> float:
    def likelihood(temperature: float) -> float:
        return log_softmax(np.float32(temperature) * outputs, axis=1)[np.arange(len(labels)), labels].sum()

    return float(max(_TEMPERATURES, key=likelihood))

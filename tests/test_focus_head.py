"""The closed-form head, on generated features."""

import numpy as np
import pytest
from actors import act
from hypothesis import given
from hypothesis import strategies as st
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge as Reference
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize
from sklearn.utils.class_weight import compute_sample_weight
from videos import write_video

from soar_jax import detection_metrics
from soar_jax.data.motion.viewer import MotionViewer
from soar_jax.data.overlap import Roster
from soar_jax.experiment.encoded.twins import PASTED, pasting_keeps_actions, plan_twins
from soar_jax.scoring.focus import FocusHead, Rows, fit_focus, make_folds
from soar_jax.scoring.ridge import OUTLIER, KernelRidge
from soar_jax.sources.twins.pasting import Pasted
from soar_jax.video.files import File
from soar_jax.video.media import Video

CENTRES = np.random.default_rng(0).standard_normal((8, 3, 16))


def around(kinds, seed, spread=0.5, parts=3):
    noise = np.random.default_rng(seed).standard_normal((len(kinds), parts, 16))
    return (CENTRES[kinds, :parts] + spread * noise).astype(np.float32)


def fit(appearance, flow, labels, mirror=None):
    never = np.zeros(len(labels), bool)
    rows = Rows(appearance, flow, never, labels, np.arange(len(labels)), never, ~never)
    return fit_focus(rows, labels.max() + 1, appearance[:0], mirror)[0]


def judge(head, appearance, flow):
    features = {"appearance": appearance, "flow": flow, "is_still": np.zeros(len(flow), bool)}
    found = head.complete({name: values[:, None] for name, values in features.items()})
    return found["logits"][:, 0].argmax(1), -found["support"][:, 0]


def test_the_regression_and_its_held_out_outputs_are_scikit_learns():
    labels = np.repeat([0, 1, 2, OUTLIER], [30, 10, 5, 15])
    points, folds = normalize(around(labels, 1, 1.0)[:, 0]), np.arange(60) % 4
    ridge = KernelRidge(points.__getitem__, labels, 3, sharpness=1.5, ridge=0.05, most_landmarks=100)
    _, held_out = ridge.cross_validate(np.ones(60, bool), folds)
    weights, targets = compute_sample_weight("balanced", labels), labels[:, None] == np.arange(3)
    for fold in range(4):
        rest = folds != fold
        reference = Reference(0.05, kernel="rbf", gamma=0.75).fit(points[rest], 1.0 * targets[rest], weights[rest])
        np.testing.assert_allclose(held_out[~rest], reference.predict(points[~rest]), atol=2e-3)


def test_held_out_outputs_use_none_of_the_folds_own_landmarks():
    labels = np.arange(80) % 2
    points, folds = normalize(around(labels, 1, 1.0)[:, 0]), np.arange(80) // 20
    ridge = KernelRidge(points.__getitem__, labels, 2, sharpness=1.5, ridge=0.05, most_landmarks=24)
    _, held_out = ridge.cross_validate(np.ones(80, bool), folds)
    rest = folds != 0
    landmarks = points[ridge.landmark_rows[rest[ridge.landmark_rows]]]
    basis = Nystroem(gamma=0.75, n_components=len(landmarks)).fit(landmarks).transform(points)
    reference = Ridge(0.05, fit_intercept=False).fit(basis[rest], np.eye(2)[labels[rest]])
    np.testing.assert_allclose(held_out[~rest], reference.predict(basis[~rest]), atol=2e-3)


@given(st.lists(st.integers(2, 12), min_size=2, max_size=6), st.integers(1, 3))
def test_folds_keep_groups_whole_and_leave_every_class_something_to_learn_from(groups_per_class, size):
    labels = np.repeat(np.arange(len(groups_per_class)), groups_per_class).repeat(size)
    folds = make_folds(labels, groups := np.arange(len(labels)) // size)
    assert all(np.ptp(folds[groups == group]) == 0 for group in groups)
    assert all(np.ptp(folds[labels == label]) > 0 for label in labels)


def test_flow_leads_where_both_streams_tell_and_appearance_where_only_it_does():
    labels = np.arange(60) % 3
    head = fit(around(labels, 1, 0.8), around(labels, 2, 0.65, parts=2), labels)  # as clear, with fewer numbers
    answers, _ = judge(head, around((labels + 1) % 3, 3), around(labels, 4, parts=2))  # each in another class's scene
    assert (answers == labels).all()
    head = fit(around(labels, 1), around(labels, 2, spread=30, parts=2), labels)
    assert head.flow_weight == 0.3 and (judge(head, around(labels, 3), around(labels, 4, 30, 2))[0] == labels).all()


def test_a_new_class_of_five_beside_classes_of_sixty_is_found():
    labels = np.repeat([0, 1, 2], [60, 60, 5])
    head = fit(around(labels, 1, 1.5), around(labels, 2, 1.5, parts=2), labels)
    assert np.mean(judge(head, around([2] * 50, 3, 1.5), around([2] * 50, 4, 1.5, parts=2))[0] == 2) > 0.8
    assert (judge(head, around(labels, 1, 1.5), around(labels, 2, 1.5, parts=2))[1] < -0.8).all()  # its own videos


def test_outliers_move_no_centre_and_stay_out_of_the_context():
    known = np.repeat([0, 1, 2], 8)
    features = np.random.default_rng(0).normal(size=(34, 3, 12)).astype(np.float32)
    features[24:] += 5
    no, labels = np.zeros(34, bool), np.r_[known, [OUTLIER] * 10]
    head, _ = fit_focus(Rows(features, features, no, labels, np.arange(34), no, ~no), 3, features[:0], None)
    for stream in head.streams.values():
        np.testing.assert_allclose(stream.centre, features[:24].mean(0), atol=1e-5)
    assert {name: len(stream.landmarks) for name, stream in head.streams.items()} == {
        "appearance": 34,
        "context": 24,
        "flow": 34,
    }


def test_outliers_raise_the_auroc_against_their_like():
    def mixed(kinds, seed, parts):
        return (around(kinds, seed, 1, parts) + around([5] * len(kinds), seed + 50, 1, parts)) / 2

    def auroc(outliers):
        labels = np.r_[known, [OUTLIER] * outliers].astype(int)
        streams = (np.r_[around(known, parts, 1, parts), mixed(known[:outliers], 7, parts)] for parts in (3, 2))
        head = fit(*streams, labels)
        scores = [
            judge(head, around(known, 8, 1), around(known, 9, 1, 2)),
            judge(head, mixed(known, 10, 3), mixed(known, 11, 2)),
        ]
        return detection_metrics(scores[0][1], scores[1][1])["auroc"]

    known = np.arange(60) % 3
    assert 1 - auroc(30) < (1 - auroc(0)) / 3


def test_mirror_images_are_not_learned_where_direction_makes_the_class():
    def mirror(flow):
        return flow[..., ::-1]

    labels = np.arange(40) % 2
    flow = around(0 * labels, 1, parts=2)
    flow[labels == 1] = mirror(flow[labels == 1])
    head = fit(around(0 * labels, 2), flow, labels, mirror)
    assert (judge(head, around(0 * labels, 3), mirror(flow))[0] == 1 - labels).all()


def test_a_head_survives_its_arrays():
    labels = np.arange(30) % 3
    head, queries = (
        fit(around(labels, 1), around(labels, 2, parts=2), labels),
        (around(labels, 3), around(labels, 4, parts=2)),
    )
    assert judge(FocusHead.from_arrays(head.to_arrays()), *queries)[1] == pytest.approx(judge(head, *queries)[1])


def test_twins_in_other_scenes_keep_the_scene_from_deciding():
    def seen(actions, scenes, seed):
        return around(actions, seed) + 2 * around(scenes + 4, seed + 50)

    def accuracy(with_twins):
        labels, scenes = np.tile(known, 2), np.r_[known, (known + 1 + np.arange(60) // 30) % 3]
        appearance, flow = seen(labels, scenes, 1), around(labels, 2, spread=30)
        is_twin = np.arange(120) >= 60
        rows = Rows(appearance, flow, np.zeros(120, bool), labels, np.arange(120) % 60, is_twin, ~is_twin | with_twins)
        head, _ = fit_focus(rows, 3, appearance[:0], None)
        return np.mean(judge(head, seen(known, (known + 1) % 3, 3), around(known, 4, spread=30))[0] == known)

    known = np.arange(60) % 3
    assert accuracy(False) < 0.1 and accuracy(True) > 0.75  # the context is still fooled, and the flow is no help


def test_a_head_that_was_fitted_on_two_parts_of_the_flow_ignores_the_third():
    labels = np.arange(30) % 3
    head, flow = fit(around(labels, 1), around(labels, 2, parts=2), labels), around(labels, 4)
    assert judge(head, around(labels, 3), flow)[1] == pytest.approx(judge(head, around(labels, 3), flow[:, :2])[1])


@given(st.integers(2, 900), st.integers(0, 99))
def test_backdrops_are_of_another_class_and_one_more_video_changes_few_twins(count, seed):
    def pairs(size):
        rows = np.arange(size)
        plan = plan_twins(roster.subset(rows), rows, rows, has_still_class=False)
        return set(zip(plan.rows[PASTED], plan.backdrops, strict=True))

    rng = np.random.default_rng(seed)
    labels = (np.arange(count + 1) % 7).astype(str)
    digests = rng.integers(1, 2**63, count + 1, np.uint64)
    roster = Roster(labels, labels, labels, digests, np.tile([0, np.inf], (count + 1, 1)))
    assert len(pairs(count)) == min(count, 600) and all(labels[a] != labels[b] for a, b in pairs(count))
    assert len(pairs(count + 1) - pairs(count)) <= 6


def test_pasted_twins_are_left_out_where_pasting_loses_the_actor(tmp_path):
    def flows(media):
        return np.stack([next(viewer.decode(f := each.open(), viewer.views(f))).flow for each in media])

    viewer = MotionViewer()
    for brightness, is_kept in ((1, True), (0.12, False)):
        frames = [brightness * act(action, n, scene=n) for n, action in enumerate(("left", "bounce", "circle"))]
        files = [File(str(write_video(tmp_path / f"{n}.mp4", x.astype(np.uint8)))) for n, x in enumerate(frames)]
        twins = [Pasted(file, Video("", files[n - 1])) for n, file in enumerate(files)]
        assert pasting_keeps_actions(flows(files), flows(twins)) == is_kept

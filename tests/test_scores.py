import dataclasses
import json

import numpy as np
import pytest
import pytorch_ood_scores
import scipy.optimize
import scipy.stats
import torch
from scipy.spatial.distance import cosine, euclidean
from sklearn import covariance, decomposition, neighbors, preprocessing
from synthetic import NETWORK_SCORES, make_sets

from soar_jax import SoarError, detection_metrics
from soar_jax.experiment.evaluate import _without_overlap
from soar_jax.scoring import scene_bias
from soar_jax.scoring.analysis import analyse
from soar_jax.scoring.outputs import Outputs
from soar_jax.scoring.rules import ranking
from soar_jax.scoring.scores import SCORES

CLASSES = ["a", "b", "c", "d"]


def score(name, reference, videos):
    return SCORES[name](reference)(videos)


def reference_for(name, **settings):
    reference, sets = make_sets(CLASSES, **{"evidence": "exp" if name == "uncertainty" else None} | settings)
    if name == "bnn_svi":
        reference.head.update({f"{key}_rho": np.full_like(values, -1) for key, values in reference.head.items()})
    return reference, sets


def first(videos, rows):
    columns = {name: values for name, values in vars(videos).items() if isinstance(values, np.ndarray)}
    return Outputs(**{f.name: columns[f.name][rows] for f in dataclasses.fields(videos) if f.name in columns})


@pytest.mark.parametrize("name", NETWORK_SCORES)
def test_unknown_videos_score_higher_and_no_score_depends_on_other_videos(name):
    reference, sets = reference_for(name, features=100, per_class=150)
    known, unknown = (score(name, reference, sets[kind]) for kind in ("test", "unknown/unknown"))
    assert detection_metrics(known, unknown)["auroc"] > 0.8
    np.testing.assert_allclose(
        score(name, reference, first(sets["test"], [70, 3])), known[[70, 3]], rtol=1e-3, atol=1e-5
    )


@pytest.mark.parametrize("name", NETWORK_SCORES)
@pytest.mark.parametrize("constant", [False, True])
def test_one_video_a_class_or_constant_features_give_finite_scores(name, constant):
    reference, sets = reference_for(name, per_class=1)
    if constant:
        for videos in sets.values():
            videos.features[...] = videos.view_features[...] = videos.logits[...] = 0
    assert np.isfinite(score(name, reference, sets["unknown/unknown"])).all()


@pytest.mark.parametrize("evidence", ["exp", None])
def test_logit_scores_equal_pytorch(evidence):
    reference, sets = make_sets(CLASSES, evidence=evidence)
    logits = torch.tensor(sets["test"].logits).double()
    mean, alpha = logits.mean(1), logits.mean(1).exp() + 1
    expected = {
        "max_logit": -mean.amax(1),
        "energy": -mean.logsumexp(1),
        "max_probability": 1 - logits.softmax(2).mean(1).amax(1),
    }
    if evidence:
        expected |= {"uncertainty": 4 / alpha.sum(1), "max_probability": 1 - alpha.amax(1) / alpha.sum(1)}
    for name, values in expected.items():
        np.testing.assert_allclose(score(name, reference, sets["test"]), values, rtol=1e-5)


@pytest.mark.parametrize(("per_class", "features", "k"), [(60, 20, 50), (3, 20, 3)])
def test_feature_scores_equal_scikit_learn(per_class, features, k):
    reference, sets = make_sets(CLASSES, features, per_class)
    videos, kernel, bias = sets["unknown/unknown"], reference.head["kernel"], reference.head["bias"]
    train, points = reference.train.features.astype(float), videos.features.astype(float)

    search = neighbors.NearestNeighbors(n_neighbors=k).fit(preprocessing.normalize(train))
    expected = {"knn": search.kneighbors(preprocessing.normalize(points))[0][:, -1] ** 2}

    means = np.stack([train[reference.classes == c].mean(0) for c in range(4)])
    shared = covariance.EmpiricalCovariance(assume_centered=True).fit(train - means[reference.classes])
    expected["mahalanobis"] = np.min([shared.mahalanobis(points - mean) for mean in means], axis=0)

    origin = np.linalg.lstsq(kernel.T.astype(float), -bias)[0]
    subspace = decomposition.TruncatedSVD(min(train.shape) // 2, algorithm="arpack").fit(train - origin)
    outside = [
        np.linalg.norm(x - subspace.inverse_transform(subspace.transform(x)), axis=1)
        for x in (train - origin, points - origin)
    ]
    virtual = outside[1] * (train @ kernel + bias).max(1).mean() / outside[0].mean()
    expected["vim"] = virtual - np.log(np.exp(points @ kernel + bias).sum(1))

    sharpened = points * np.exp(points.sum(1) / np.sort(points)[:, -3:].sum(1))[:, None]
    expected["scale"] = -torch.tensor(sharpened @ kernel + bias).logsumexp(1)
    for name, values in expected.items():
        np.testing.assert_allclose(score(name, reference, videos), values, rtol=2e-3, atol=1e-3, err_msg=name)


def test_feature_scores_equal_pytorch_ood():
    reference, videos = pytorch_ood_scores.inputs()
    for name, values in json.loads(pytorch_ood_scores.RECORD.read_text()).items():
        ours = score(name, reference, videos)[:: pytorch_ood_scores.EVERY]
        np.testing.assert_allclose(ours, values, rtol=2e-3, atol=1e-3, err_msg=name)


def test_openmax_equals_a_video_by_video_calculation():
    reference, sets = make_sets(CLASSES, per_class=40, evidence=None)
    train, videos, expected = reference.train, first(sets["test"], slice(None, None, 7)), []
    for features, logits in zip(videos.features.astype(float), videos.mean_logits, strict=True):
        top = logits.argmax()
        members = train.features[(reference.classes == top) & (train.mean_logits.argmax(1) == top)].astype(float)
        distances = [euclidean(x, members.mean(0)) / 200 + cosine(x, members.mean(0)) for x in (features, *members)]
        tail = np.sort(distances[1:])[-20:]
        x = tail - tail[0] + 1
        # The likelihood equations of the Weibull distribution.
        shape = scipy.optimize.brentq(
            lambda k, x=x: x**k @ np.log(x) / np.sum(x**k) - 1 / k - np.log(x).mean(), 1, 2000
        )
        share = scipy.stats.weibull_min.cdf(distances[0] - tail[0] + 1, shape, scale=np.mean(x**shape) ** (1 / shape))
        revised = np.append(logits * (1 - share * (np.arange(4) == top)), share * logits[top])
        expected.append(np.exp(revised[-1]) / np.exp(revised).sum())
    np.testing.assert_allclose(score("openmax", reference, videos), expected, rtol=1e-3)


@pytest.mark.parametrize("name", ["mc_dropout", "bnn_svi"])
def test_stochastic_scores_converge_to_pytorchs_bald(name, monkeypatch):
    monkeypatch.setattr("soar_jax.scoring.rules._PASSES", 6000)
    reference, sets = reference_for(name)
    videos = first(sets["test"], slice(None, None, 25))
    features = torch.tensor(videos.view_features).float().expand(6000, -1, -1, -1)
    kernel, bias = torch.tensor(reference.head["kernel"]), torch.tensor(reference.head["bias"])
    torch.manual_seed(0)
    if name == "mc_dropout":
        logits = torch.nn.functional.dropout(features, 0.5) @ kernel + bias
    else:
        deviation = torch.nn.functional.softplus(torch.tensor(-1.0))
        kernels, biases = (
            torch.distributions.Normal(mean, deviation).sample((6000, 1, 2)) for mean in (kernel, bias[None])
        )
        logits = (((features[..., None, :] @ kernels + biases)[..., 0, :]) + features @ kernel + bias) / 2
    passes = logits.softmax(-1).mean(2)
    expected = torch.special.entr(passes.mean(0)).sum(-1) - torch.special.entr(passes).sum(-1).mean(0)
    np.testing.assert_allclose(score(name, reference, videos), expected, rtol=0.12)


def test_clipped_evidence_still_ranks_by_the_logits():
    reference, sets = make_sets(CLASSES)
    sets["test"].logits[0] = [11, -20, 14, -12]
    assert ranking(sets["test"], reference.evidence)[0].tolist() == [2, 0, 3, 1]


def test_subsets_are_class_balanced_and_follow_equation_1():
    rng = np.random.default_rng(0)
    scenes, train, labels = rng.random((900, 6)), rng.random((40, 6)), np.repeat(["a", "b"], [600, 300])
    nearest = scipy.spatial.distance.cdist(scenes, train, "cosine").min(1)
    found = scene_bias.place(scenes, labels, train)
    assert [np.unique(labels[subset], return_counts=True)[1].tolist() for subset in found.subsets] == [[30, 15]] * 20
    assert found.distances == pytest.approx([nearest[subset].mean() for subset in found.subsets], abs=1e-6)
    assert set(found.subsets[0]) == {*np.argsort(nearest[:600])[:30], *(600 + np.argsort(nearest[600:])[:15])}
    assert len(scene_bias.place(scenes[::10], labels[::10], train).subsets) == 3
    assert scene_bias.place(scenes[599:601], labels[599:601], train) is None


def test_a_score_that_reads_the_scene_has_slopes_and_a_blind_one_has_none():
    angles = np.linspace(0, 1.5, 120)
    scenes, labels = np.stack([np.cos(angles), np.sin(angles)], axis=1), np.full(120, "")
    placed = scene_bias.place(scenes, labels, np.array([[1.0, 0.0]]))
    biased = scene_bias.scene_bias(angles, angles, placed, placed)
    aurocs = np.array([7, 5, 3, 1]) / 8
    line = scipy.stats.linregress(placed.distances, aurocs)
    trend = {
        "distances": placed.distances,
        "aurocs": aurocs,
        "variance": aurocs.var(),
        "slope": line.slope,
        "correlation": line.rvalue,
    }
    for key, expected in trend.items():
        np.testing.assert_allclose(biased["known_in_unfamiliar"][key], expected)
    assert biased["unknown_in_familiar"]["slope"] == pytest.approx(-line.slope) and biased["conflict_auroc"] == 0
    blind = scene_bias.scene_bias(np.zeros(120), np.ones(120), placed, placed)["known_in_unfamiliar"]
    assert (blind["variance"], blind["slope"], blind["correlation"]) == (0, pytest.approx(0), None)


def test_cka_equals_its_kernel_form():
    x, y = np.random.default_rng(0).random((2, 30, 5))
    k, m = (preprocessing.KernelCenterer().fit_transform(values @ values.T) for values in (x, y))
    assert scene_bias.cka(x, y) == pytest.approx((k * m).sum() / np.linalg.norm(k) / np.linalg.norm(m), rel=1e-5)
    assert scene_bias.cka(x, 3 * x[:, ::-1] + 1) == pytest.approx(1, rel=1e-5)
    assert scene_bias.cka(x, np.ones((30, 2))) is None


def test_hmdb51_is_reported_whole_and_without_its_overlap():
    reference, sets = make_sets(CLASSES)
    whole = sets.pop("unknown/unknown")
    sets["unknown/odd"] = dataclasses.replace(whole, labels=np.where(whole.labels == "u", "golf", "wave"))
    assert _without_overlap("odd=/clips", sets) == {}
    analysis = analyse(sets, reference, CLASSES, SCORES, "uncertainty", _without_overlap("odd=hmdb51:/data", sets))
    known, unknown = (analysis.scores[name]["uncertainty"] for name in ("test", "unknown/odd"))
    for name, rows in (("odd", slice(None)), ("odd_without_overlap", slice(1, None, 2))):
        assert (
            detection_metrics(known, unknown[rows]).items() <= analysis.metrics["unknown"][name]["uncertainty"].items()
        )
    truths = np.repeat(range(4), 30)
    assert analysis.metrics["accuracy"] == np.mean(sets["test"].mean_logits.argmax(1) == truths)


def test_a_faulty_score_is_named():
    reference, sets = make_sets(CLASSES)
    with pytest.raises(SoarError, match="mine must give one finite number"):
        analyse(sets, reference, CLASSES, {"mine": lambda _: lambda videos: videos.mean_logits}, "mine", {})

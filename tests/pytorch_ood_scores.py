"""Records pytorch-ood's scores of some synthetic videos, for test_scores.py. Run it with pytorch-ood 0.4 installed.

That package needs torchvision, which does not import beside a CPU build of PyTorch, so the tests do without it.
"""

import json
from pathlib import Path

import torch
from synthetic import make_sets

RECORD = Path(__file__).with_suffix(".json")
EVERY = 8  # of the unknown videos


def inputs():
    reference, sets = make_sets(["a", "b", "c", "d"], per_class=60, views=1, evidence=None)
    return reference, sets["unknown/unknown"]


def their_scores():
    from pytorch_ood import detector

    reference, videos = inputs()
    fit = torch.tensor(reference.train.features), torch.tensor(reference.classes)
    points, logits = torch.tensor(videos.features), torch.tensor(videos.logits[:, 0])
    weight, bias = torch.tensor(reference.head["kernel"].T), torch.tensor(reference.head["bias"])
    scaled = detector.SCALE(None, lambda x: x.flatten(1) @ weight.T + bias, percentile=0.85)
    return {
        "max_probability": 1 + detector.MaxSoftmax.score(logits),
        "max_logit": detector.MaxLogit.score(logits),
        "energy": detector.EnergyBased.score(logits),
        "knn": detector.KNN(None).fit_features(*fit).predict_features(points) ** 2,
        # It halves the distance, and does not divide the scatter by the number of videos.
        "mahalanobis": 2 * 240 * detector.Mahalanobis(None).fit_features(*fit).predict_features(points),
        "vim": detector.ViM(None, 10, weight, bias).fit_features(*fit).predict_features(points),
        "scale": scaled.predict_feature_maps(points[:, :, None, None]),
    }


if __name__ == "__main__":
    rounded = {name: values[::EVERY].double().round(decimals=5).tolist() for name, values in their_scores().items()}
    RECORD.write_text(json.dumps(rounded, indent=1) + "\n")

"""The paper's networks and losses in plain PyTorch, written apart from ours to check it against."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F


class ImageBlock(nn.Module):
    def __init__(self, inputs, width, stride, bottleneck):
        super().__init__()
        outputs = 4 * width if bottleneck else width
        shapes = [(inputs, width, 3, stride), (width, width, 3, 1)]
        if bottleneck:
            shapes = [(inputs, width, 1, 1), (width, width, 3, stride), (width, outputs, 1, 1)]
        self.depth = len(shapes)
        for n, (i, o, k, s) in enumerate(shapes, 1):
            self.add_module(f"conv{n}", nn.Conv2d(i, o, k, s, k // 2, bias=False))
            self.add_module(f"bn{n}", nn.BatchNorm2d(o))
        self.downsample = nn.Identity()
        if stride != 1 or inputs != outputs:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        y = x
        for n in range(1, self.depth + 1):
            y = getattr(self, f"bn{n}")(getattr(self, f"conv{n}")(y.relu() if n > 1 else y))
        return (y + self.downsample(x)).relu()


class ImageResNet(nn.Module):
    """Has torchvision's key names, and seeded values in every entry."""

    def __init__(self, depth, classes, seed=0):
        super().__init__()
        torch.manual_seed(seed)
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        inputs = 64
        for stage, count in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
            blocks = []
            for block in range(count):
                blocks.append(ImageBlock(inputs, 64 << stage, 2 if stage and not block else 1, depth == 50))
                inputs = (64 << stage) * (4 if depth == 50 else 1)
            self.add_module(f"layer{stage + 1}", nn.Sequential(*blocks))
        self.fc = nn.Linear(inputs, classes)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight)
            if isinstance(module, nn.BatchNorm2d):
                nn.init.uniform_(module.weight, 0.4, 0.9), nn.init.uniform_(module.running_var, 0.5, 1.5)
                nn.init.normal_(module.bias, 0, 0.1), nn.init.normal_(module.running_mean, 0, 0.1)
        self.eval().requires_grad_(False)

    def features(self, images):
        x = F.max_pool2d(self.bn1(self.conv1(images)).relu(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))

    def forward(self, images):
        return self.fc(self.features(images))


def save_places365(network, path):
    """As the published file is laid out: the legacy format, with `module.` prefixes and no batch counters."""
    weights = {f"module.{key}": value for key, value in network.state_dict().items() if "num_batches" not in key}
    content = {"epoch": 90, "arch": "resnet50", "best_prec1": 55.0, "state_dict": weights}
    torch.save(content, path, _use_new_zipfile_serialization=False)


def save_mmaction(state_dict, path, legacy):
    weights = {key: torch.from_numpy(value) for key, value in state_dict.items()}
    content = {"meta": {"mmcv_version": "1.0.2", "config": "model = dict()"}, "state_dict": weights}
    torch.save(content, path, _use_new_zipfile_serialization=not legacy)


def channels_first(array):
    return torch.tensor(np.asarray(array)).movedim(-1, 1)


def sliding_median(clips, window=15):
    """NumPy [B, T, ...]."""
    reach = window // 2
    return np.stack([np.median(clips[:, max(t - reach, 0) : t + reach + 1], 1) for t in range(clips.shape[1])], 1)


def batch_norm(x, weights, name):
    return F.batch_norm(x, None, None, weights[f"{name}.scale"], weights[f"{name}.bias"], training=True)


def tiny_backbone(weights, clips):
    """The `tiny` backbone in training mode, from tensors under our dotted names. Clips are [B, 3, T, H, W]."""

    def unit(x, name, stride=1):
        kernel = weights[f"recognizer.backbone.{name}.conv.kernel"].permute(4, 3, 0, 1, 2)
        x = F.conv3d(x, kernel, None, (1, stride, stride), [k // 2 for k in kernel.shape[2:]])
        return batch_norm(x, weights, f"recognizer.backbone.{name}.bn")

    x = F.max_pool3d(unit(clips, "stem", 2).relu(), (1, 3, 3), (1, 2, 2), (0, 1, 1))
    for stage, stride in enumerate((1, 2, 2, 1)):
        name = f"stages.{stage}.0"
        shortcut = unit(x, f"{name}.downsample", stride) if stage else x
        x = (unit(unit(x, f"{name}.conv1", stride).relu(), f"{name}.conv2") + shortcut).relu()
        x = F.max_pool3d(x, (2, 1, 1)) if stage == 0 else x
    return x


def decoder(weights, x):
    for layer in range(5):
        kernel = weights[f"decoder.kernels.{layer}"].permute(0, 4, 1, 2, 3)
        x = F.conv_transpose3d(x, kernel, weights["decoder.bias"] if layer == 4 else None, kernel.shape[2:])
        x = F.leaky_relu(batch_norm(x, weights, f"decoder.norms.{layer}")) if layer < 4 else x
    return x


def linear(weights, name, x):
    return x @ weights[f"{name}.kernel"] + weights[f"{name}.bias"]


def scene_head(weights, x):
    for layer in range(4):
        x = F.leaky_relu(linear(weights, f"scene_head.hidden.{layer}", x))
    return linear(weights, "scene_head.output", x)


def min_max(maps):
    low, high = maps.amin((1, 2, 3), keepdim=True), maps.amax((1, 2, 3), keepdim=True)
    return (maps - low) / (high - low)


def loss_terms(weights, clips, labels, scenes, config, balance):
    """Eqs. 3 to 7 with no gradient reversal anywhere, from NumPy inputs.

    The guide loss comes twice, to tell its gradient through M, which training reverses, from that through U.
    """
    evidence = {"exp": lambda z: z.clamp(-10, 10).exp(), "relu": F.relu, "softplus": F.softplus}[config.model.evidence]
    labels, scenes = torch.tensor(labels).long(), torch.tensor(scenes)
    feature_map = tiny_backbone(weights, channels_first(clips))
    cells, pooled = feature_map.movedim(1, -1), feature_map.mean((2, 3, 4))
    logits = linear(weights, "recognizer.head", pooled)
    if config.method == "softmax":
        return {"action": F.cross_entropy(logits, labels)}
    alpha = evidence(logits) + 1
    terms = {"action": F.nll_loss((alpha / alpha.sum(1, keepdim=True)).log(), labels)}
    uncertainty = min_max(logits.shape[1] / (evidence(linear(weights, "recognizer.head", cells)) + 1).sum(-1))

    if config.method == "soar" and config.adrecon.enabled:
        prediction = decoder(weights, feature_map)
        target = channels_first(sliding_median(clips) if config.adrecon.background else clips)
        error = (F.interpolate(target, prediction.shape[2:], mode="trilinear") - prediction).abs()
        if config.adrecon.uncertainty_weighting:
            error = error * F.interpolate(uncertainty.detach()[:, None], error.shape[2:], mode="trilinear")
        if config.adrecon.balanced:
            error = error * torch.tensor(balance.weights).reshape(-1, 1, 1, 1, 1)
        terms["reconstruction"] = error.mean()
    if config.method == "soar" and config.adascls.enabled:
        divisor = scenes.shape[1] if config.adascls.divide_by_scenes else 1
        read = F.batch_norm(pooled, None, None, training=True) if config.adascls.standardise else pooled
        offsets = torch.tensor(balance.offsets) if config.adascls.balanced else 0
        terms["scene"] = F.cross_entropy(scene_head(weights, read) + offsets, scenes) / divisor
        if config.adascls.guide:
            every_scene = scene_head(weights, cells)
            activation = min_max(torch.stack([m[..., n] for m, n in zip(every_scene, scenes.argmax(1), strict=True)]))
            terms["guide"] = F.l1_loss(1 - uncertainty.detach(), activation)
            terms["guide_through_u"] = F.l1_loss(1 - uncertainty, activation.detach())
    return terms

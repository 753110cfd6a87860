"""The PyTorch baseline: our networks, losses and update, written the plain way with ordinary 3D layers.

Modules have the names of ours, so that one set of weights serves both.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

Triple = tuple[int, int, int]
_FLAT = ((1, 1, 1), (1, 1, 1, 1), (1,) * 6, (1, 1, 1))
_SLOW = (*_FLAT[:2], (3,) * 6, (3, 3, 3))
_I3D = ((3, 3, 3), (3, 1, 3, 1), (3, 1, 3, 1, 3, 1), (1, 3, 1))


def conv(inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), groups: int = 1) -> nn.Conv3d:
    return nn.Conv3d(inputs, outputs, size, stride, (size[0] // 2, size[1] // 2, size[2] // 2), 1, groups, bias=False)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: Triple, stride: Triple = (1, 1, 1), groups: int = 1) -> None:
        super().__init__()
        self.conv, self.bn = conv(inputs, outputs, size, stride, groups), nn.BatchNorm3d(outputs)

    def forward(self, x: Tensor) -> Tensor:
        return self.bn(self.conv(x))


class Block(nn.Module):
    def __init__(self, kind: str, inputs: int, width: int, frames: int, stride: int) -> None:
        super().__init__()
        self.shift, self.outputs = kind == "tsm_r50", width if kind == "resnet18" else 4 * width
        strides = (stride if kind == "r3d_50" else 1, stride, stride)
        if kind == "resnet18":
            self.conv1, self.conv2 = Unit(inputs, width, (frames, 3, 3), strides), Unit(width, width, (1, 3, 3))
        else:
            self.conv1 = Unit(inputs, width, (frames, 1, 1))
            self.conv2 = Unit(width, width, (3 if kind == "r3d_50" else 1, 3, 3), strides)
        self.conv3 = None if kind == "resnet18" else Unit(width, self.outputs, (1, 1, 1))
        same = stride == 1 and inputs == self.outputs
        self.downsample = nn.Identity() if same else Unit(inputs, self.outputs, (1, 1, 1), strides)

    def forward(self, x: Tensor) -> Tensor:
        y = x
        if self.shift:
            y, n = torch.zeros_like(x), x.shape[1] // 8
            y[:, :n, :-1], y[:, n : 2 * n, 1:], y[:, 2 * n :] = x[:, :n, 1:], x[:, n : 2 * n, :-1], x[:, 2 * n :]
        y = self.conv2(self.conv1(y).relu_())
        y = y if self.conv3 is None else self.conv3(y.relu_())
        return y.add_(self.downsample(x)).relu_()


class ResNet(nn.Module):
    def __init__(
        self, kind: str, kernels: tuple[tuple[int, ...], ...], stem: int = 1, width: int = 64, widening: float = 1
    ) -> None:
        super().__init__()
        self.kind, self.stages, inputs = kind, nn.ModuleList(), width
        self.stem = Unit(3, width, (stem, 7, 7), (2 if kind == "i3d_r50" else 1, 2, 2))
        for stage, spans in enumerate(kernels):
            blocks, inputs = [], round(inputs * widening)
            for index, frames in enumerate(spans):
                blocks.append(Block(kind, inputs, width << stage, frames, 2 if stage and not index else 1))
                inputs = blocks[-1].outputs
            self.stages.append(nn.Sequential(*blocks))

    def start(self, clips: Tensor) -> Tensor:
        x = self.stem(clips).relu_()
        if self.kind == "r3d_50":
            return F.max_pool3d(x, 3, 2, 1)
        return F.max_pool3d(x, (1, 3, 3), (2 if self.kind == "i3d_r50" else 1, 2, 2), (0, 1, 1))

    def forward(self, clips: Tensor) -> tuple[Tensor, None]:
        x = self.stages[0](self.start(clips))
        x = F.max_pool3d(x, (2, 1, 1)) if self.kind == "i3d_r50" else x
        return self.stages[3](self.stages[2](self.stages[1](x))), None


class SlowFast(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.slow_path = ResNet("slow", _SLOW, widening=1.25)
        self.fast_path = ResNet("fast", tuple((3,) * len(stage) for stage in _SLOW), stem=5, width=8)
        self.laterals = nn.ModuleList(conv(n, 2 * n, (7, 1, 1), (4, 1, 1)) for n in (8, 32, 64, 128))

    def forward(self, clips: Tensor) -> tuple[Tensor, None]:
        slow, fast = self.slow_path.start(clips[:, :, ::4]), self.fast_path.start(clips)
        for stage, lateral in enumerate(self.laterals):
            slow = self.slow_path.stages[stage](torch.cat([slow, lateral(fast)], 1))
            fast = self.fast_path.stages[stage](fast)
        return torch.cat([fast.unflatten(2, (-1, 4)).mean(3), slow], 1), None


class AnchoredHead(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.levels = nn.ModuleList(Unit(1024, 1024, (1, 1, 1), groups=32) for _ in range(2))
        self.joint = Unit(2048, 2048, (1, 1, 1))

    def forward(self, lower: Tensor, upper: Tensor) -> Tensor:
        return self.joint(torch.cat([self.levels[0](lower), self.levels[1](upper)], 1).relu_()).relu_()


class Pyramid(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.trunk = ResNet("slow", _SLOW)
        self.spatial, self.side = (Unit(1024, 2048, (1, 3, 3), (1, 2, 2)) for _ in range(2))
        self.temporal = nn.ModuleList(conv(2048, 1024, (3, 1, 1), groups=32) for _ in range(2))
        self.upward, self.output = conv(1024, 1024, (3, 1, 1)), Unit(4096, 2048, (1, 1, 1))
        self.fusions = nn.ModuleList([AnchoredHead(), AnchoredHead()])

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor | None]:
        stages = self.trunk.stages
        third = stages[2](stages[1](stages[0](self.trunk.start(clips))))
        upper = self.temporal[1](stages[3](third)).amax(2, keepdim=True)
        lower = self.temporal[0](self.spatial(third).relu_()).amax(2, keepdim=True) + upper
        flows = [self.fusions[0](lower, upper), self.fusions[1](lower, upper + self.upward(lower))]
        return self.output(torch.cat(flows, 1)).relu_(), self.side(third).relu_() if self.training else None


def _backbone(kind: str) -> nn.Module:
    if kind in ("slowfast_r50", "tpn_r50"):
        return SlowFast() if kind == "slowfast_r50" else Pyramid()
    kernels = {"i3d_r50": _I3D, "resnet18": ((1, 1), (1, 1), (1, 1), (3, 1))}.get(kind, _FLAT)
    return ResNet(kind, kernels, stem={"i3d_r50": 5, "r3d_50": 7}.get(kind, 1))


class Recognizer(nn.Module):
    def __init__(self, kind: str, features: int, classes: int) -> None:
        super().__init__()
        self.backbone, self.head = _backbone(kind), nn.Linear(features, classes)

    def forward(self, clips: Tensor) -> Tensor:
        return self.head(self.backbone(clips)[0].mean((2, 3, 4)))


class Decoder(nn.Module):
    def __init__(self, shapes: list[tuple[int, ...]]) -> None:
        super().__init__()
        self.kernels = nn.ParameterList(torch.empty(i, o, t, h, w) for i, t, h, w, o in shapes)
        self.norms = nn.ModuleList(nn.BatchNorm3d(shape[-1]) for shape in shapes[:-1])
        self.bias = nn.Parameter(torch.empty(3))

    def forward(self, x: Tensor) -> Tensor:
        for kernel, norm in zip(self.kernels, self.norms, strict=False):
            x = F.leaky_relu_(norm(F.conv_transpose3d(x, kernel, stride=kernel.shape[2:])))
        return F.conv_transpose3d(x, self.kernels[4], self.bias, self.kernels[4].shape[2:])


class SceneHead(nn.Module):
    def __init__(self, features: int, scenes: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(features, features) for _ in range(4))
        self.output = nn.Linear(features, scenes)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.hidden:
            x = F.leaky_relu_(layer(x))
        return self.output(x).float()


def _stretched(maps: Tensor) -> Tensor:
    low, high = maps.amin((1, 2, 3), keepdim=True), maps.amax((1, 2, 3), keepdim=True)
    return (maps - low) / (high - low)


def _median(clips: Tensor) -> Tensor:
    """Over a centred window of 15 frames, truncated at the ends."""
    frames = []
    for time in range(clips.shape[2]):
        window = clips[:, :, max(time - 7, 0) : time + 8]
        middle = window.median(2).values
        frames.append(middle if window.shape[2] % 2 else (middle - (-window).median(2).values) / 2)
    return torch.stack(frames, 2)


class Model(nn.Module):
    """Plain EDL, or SOAR if `weights` has its heads. Calling it gives the loss."""

    def __init__(self, kind: str, weights: dict[str, np.ndarray]) -> None:
        super().__init__()
        features, classes = weights["recognizer.head.kernel"].shape
        self.recognizer, self.soar = Recognizer(kind, features, classes), "decoder.bias" in weights
        if self.soar:
            self.decoder = Decoder([weights[f"decoder.kernels.{n}"].shape for n in range(5)])
            self.scene_head = SceneHead(*weights["scene_head.output.kernel"].shape)
        if kind == "tpn_r50":
            self.side_head = nn.Linear(features, classes)
        leaves, state = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "var": "running_var"}, {}
        for name, values in weights.items():
            (module, _, leaf), tensor = name.rpartition("."), torch.from_numpy(values)
            order = (0, 4, 1, 2, 3) if module == "decoder.kernels" else (4, 3, 0, 1, 2)
            state[f"{module}.{leaves.get(leaf, leaf)}"] = tensor.permute(order) if tensor.ndim == 5 else tensor.t()
        self.load_state_dict(state)

    def forward(self, clips: Tensor, labels: Tensor, scenes: Tensor) -> Tensor:
        feature_map, side = self.recognizer.backbone(clips)
        alpha = self.recognizer.head(feature_map.mean((2, 3, 4))).float().clamp(-10, 10).exp() + 1
        loss = F.nll_loss((alpha / alpha.sum(1, keepdim=True)).log(), labels)
        if side is not None:
            loss = loss + 0.5 * F.cross_entropy(self.side_head(side.mean((2, 3, 4))), labels)
        if not self.soar:
            return loss
        by_cell = self.recognizer.head(feature_map.movedim(1, -1)).float().clamp(-10, 10).exp() + 1
        doubt = _stretched(by_cell.shape[-1] / by_cell.sum(-1))
        reversed_map = 2 * feature_map.detach() - feature_map
        error = (self.decoder(reversed_map) - _median(clips)).abs()
        loss = loss + (error * F.interpolate(doubt.detach()[:, None], error.shape[2:], mode="trilinear")).mean()
        loss = loss + F.cross_entropy(self.scene_head(reversed_map.mean((2, 3, 4))), scenes)
        every_scene = self.scene_head(reversed_map.movedim(1, -1))
        activation = every_scene.take_along_dim(scenes.argmax(1).reshape(-1, 1, 1, 1, 1), -1)[..., 0]
        return loss + 0.1 * F.l1_loss(1 - doubt, _stretched(activation))

import functools
import http.server
import json
import pathlib
import threading

import numpy as np
import optax
import pytest
import safetensors.numpy
import torch
from flax import nnx
from torch_reference import ImageResNet, channels_first, save_mmaction

from soar_jax import SoarError
from soar_jax.models.backbones import BACKBONES, IMAGE_RESNETS
from soar_jax.models.backbones.resnet_weights import translate
from soar_jax.models.heads import pool
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.variables import assign
from soar_jax.runtime.storage import file_digest
from soar_jax.weights.reading import read_weights


def load(state_dict, spec, classes):
    model = nnx.eval_shape(lambda: Recognizer(spec, classes, rngs=nnx.Rngs(0)))
    assign(model, translate(state_dict, model.backbone, model.head, "the file"))
    return model


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@nnx.jit
def evaluate(model, clips):
    return model.backbone(clips, train=False), model(clips)[0]


@nnx.jit
def train(model, clips, labels):
    def loss(model):
        logits = model.head(pool(model.backbone(clips, train=True)))
        return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()

    return nnx.value_and_grad(loss)(model)


@pytest.fixture(params=["legacy", "zip"])
def i3d(request, seeded, tmp_path):
    save_mmaction(seeded.state_dict("i3d_r50"), tmp_path / "i3d.pth", legacy=request.param == "legacy")
    return load(read_weights(str(tmp_path / "i3d.pth"), "model.weights").state_dict, BACKBONES["i3d_r50"], 400)


@pytest.fixture(scope="module")
def resnet18():
    return {key: value.numpy() for key, value in ImageResNet(18, 10).state_dict().items()}


def test_i3d_matches_mmaction2_in_evaluation(i3d, shared, seeded, record_property):
    reference = np.load(shared / "reference" / "i3d_r50.npz")
    feature_map, logits = evaluate(i3d, seeded.clips(tuple(reference["input_shape"])))
    errors = relative_error(feature_map, reference["feature_map"]), relative_error(logits, reference["logits"])
    record_property("relative errors", str(errors))
    assert max(errors) < 1e-4


def test_i3d_matches_mmaction2_in_training(i3d, shared, seeded, record_property):
    reference = json.loads((shared / "reference" / "i3d_r50_train.json").read_text())
    loss, gradients = train(i3d, seeded.clips(tuple(reference["input_shape"])), np.array(reference["labels"]))
    assert loss == pytest.approx(reference["loss"], rel=1e-4)

    # Importing each entry's position tells which variable it became.
    shapes = json.loads((shared / "reference" / "i3d_r50.json").read_text())
    positions = {key: np.broadcast_to(np.float32(n), shape) for n, (key, shape) in enumerate(shapes.items())}
    imported = translate(positions, i3d.backbone, i3d.head, "")
    keys = {path: list(shapes)[int(value.flat[0])] for path, value in imported.items()}

    def norms(state):
        return {keys[path]: float(np.linalg.norm(variable[...])) for path, variable in nnx.to_flat_state(state)}

    found, expected = norms(gradients), reference["gradient_norms"]
    errors = abs(float(loss) / reference["loss"] - 1), max(abs(found[key] / expected[key] - 1) for key in found)
    record_property("relative errors", str(errors))
    assert found == pytest.approx(expected, rel=0.03)
    running = norms(nnx.state(i3d, nnx.BatchStat))
    assert {key: running[key] for key in reference["running_norms"]} == pytest.approx(
        reference["running_norms"], rel=1e-4
    )


@pytest.mark.parametrize("depth", [18, 50])
def test_image_resnets_match_pytorch(depth):
    network, images = ImageResNet(depth, 10), np.random.default_rng(0).standard_normal((2, 45, 64, 3), np.float32)
    model = load(network.state_dict(), IMAGE_RESNETS[f"resnet{depth}"], 10)
    assert relative_error(evaluate(model, images[:, None])[1], network(channels_first(images)).numpy()) < 1e-5


def test_an_inflated_network_sees_a_still_video_as_the_image(resnet18):
    image = np.random.default_rng(0).standard_normal((1, 1, 32, 32, 3), np.float32)
    flat, _ = evaluate(load(resnet18, IMAGE_RESNETS["resnet18"], 10), image)
    inflated, _ = evaluate(load(resnet18, BACKBONES["resnet18"], 10), image.repeat(9, axis=1))
    assert relative_error(inflated[:, 4], flat[:, 0]) < 1e-5
    assert relative_error(inflated[:, 0], flat[:, 0]) > 1e-2  # the ends see the padding


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layer2.0.bn1.running_var": None}, "missing: layer2.0.bn1.running_var"),
        ({"layer9.weight": np.ones(3)}, "unexpected: layer9.weight"),
        ({"layer1.0.conv2.weight": np.ones((64, 32, 3, 3))}, r"layer1.0.conv2.weight is \(64, 32, 3, 3\)"),
        ({"layer1.0.conv2.weight": np.ones((64, 64, 3, 3, 3))}, r"not \(64, 64, 1, 3, 3\)"),
        ({"bn1.bias": np.ones(1)}, r"bn1.bias is \(1,\), not \(64,\)"),
    ],
)
def test_weights_that_do_not_fit_are_refused(resnet18, change, message):
    state_dict = {key: value for key, value in (resnet18 | change).items() if value is not None}
    with pytest.raises(SoarError, match=message):
        load(state_dict, BACKBONES["resnet18"], 10)


class Touch:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return pathlib.Path.touch, (self.path,)


@pytest.mark.parametrize("zipped", [False, True])
def test_a_pickled_object_is_refused_and_never_run(tmp_path, zipped):
    content = {"state_dict": {}, "hook": Touch(tmp_path / "ran")}
    torch.save(content, tmp_path / "model.pth", _use_new_zipfile_serialization=zipped)
    with pytest.raises(SoarError, match="unsafe"):
        read_weights(str(tmp_path / "model.pth"), "model.weights")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("name", ["absent.pth", "page.pth", "page.safetensors"])
def test_unreadable_weights_are_named(tmp_path, name):
    for page in ("page.pth", "page.safetensors"):
        (tmp_path / page).write_text("<html>Not found</html>")
    with pytest.raises(SoarError, match=name):
        read_weights(str(tmp_path / name), "model.weights")


@pytest.mark.parametrize("zipped", [False, True])
def test_any_tensor_is_read_as_pytorch_wrote_it_and_a_cut_file_is_refused(tmp_path, zipped):
    whole = torch.arange(24.0).reshape(2, 3, 4)
    tensors = {
        "whole": whole,
        "view": whole[1:, ::2, 1:].permute(2, 0, 1),
        "parameter": torch.nn.Parameter(whole + 1),
        "half": whole.half(),
        "bfloat16": whole.bfloat16(),
        "scalar": torch.tensor(7),
    }
    path = tmp_path / "model.pth"
    torch.save(tensors, path, _use_new_zipfile_serialization=zipped)
    found = read_weights(str(path), "model.weights").state_dict
    assert {k: v.astype(float).tolist() for k, v in found.items()} == {k: v.tolist() for k, v in tensors.items()}
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(SoarError, match="damaged"):
        read_weights(str(path), "model.weights")


def test_downloads_are_checked_and_kept(tmp_path):
    torch.save({"w": torch.tensor([7.0])}, tmp_path / "w-abcdef00.pth", _use_new_zipfile_serialization=False)
    good = f"w-{file_digest(tmp_path / 'w-abcdef00.pth')[:8]}.pth"
    (tmp_path / good).write_bytes((tmp_path / "w-abcdef00.pth").read_bytes())
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        read_weights(f"{address}/{good}", "model.weights")
        for name in ("w-52629684.pth", "w-20200923.pth"):
            (tmp_path / name).write_bytes((tmp_path / good).read_bytes())
        read_weights(f"{address}/w-20200923.pth#sha256={file_digest(tmp_path / good)}", "model.weights")
        wrong = dict.fromkeys(["w-abcdef00.pth", "w-52629684.pth", "w-20200923.pth#sha256=abcdef00"], "checksum")
        for name, cause in (wrong | {"absent.pth": "404"}).items():
            with pytest.raises(SoarError, match=f"{cause}.*\n.*--config.model.weights=FILE"):
                read_weights(f"{address}/{name}", "model.weights")
        server.shutdown()
    assert read_weights(f"{address}/{good}", "model.weights").state_dict["w"] == 7


def test_hub_weights_come_from_the_hub_cache_when_offline(tmp_path, monkeypatch):
    repository, revision = tmp_path / "models--owner--net", "a" * 40
    (repository / "snapshots" / revision).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(revision)
    safetensors.numpy.save_file({"w": np.full(1, 5.0)}, repository / "snapshots" / revision / "model.safetensors")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    assert read_weights("hf:owner/net", "model.weights").state_dict["w"] == 5
    with pytest.raises(SoarError, match="hf:owner/other"):
        read_weights("hf:owner/other", "model.weights")

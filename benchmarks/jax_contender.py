"""Times our training step and our inference, from raw clips, with nothing but JAX, Flax and Optax."""

import sys
import timeit
from pathlib import Path
from types import SimpleNamespace
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # the package need not be installed

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from timing import CLASSES, SCENES, Case, Result, read_case, serve

from soar_jax.config.options import LossOptions, ModelOptions, StepOptions
from soar_jax.config.settings import SETTINGS
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip, canvas_side
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.models.encoders.recognizers import RecognizerEncoder
from soar_jax.runtime.devices import compute_dtype, transformer_dtype
from soar_jax.runtime.memory import restart_with_tuned_allocator
from soar_jax.training.methods import METHODS
from soar_jax.training.networks import Architecture, TrainedNetworks
from soar_jax.training.step import Batch, Learner
from soar_jax.video.colour import Colours, colour_matrix


def make_settings(case: Case) -> dict[str, Any]:
    """The paper's settings, without the dropout that would keep the two losses apart."""
    return {key: default for key, (default, _) in SETTINGS.items()} | {
        "model.backbone": case.backbone,
        "model.dropout": 0.0,
        "model.precision": "bfloat16" if "bfloat16" in case.setting else "float32",
        "clip.frames": case.frames,
        "clip.size": case.size,
        "train.batch_size": case.clips,
    }


def random_batch(case: Case) -> Batch:
    rng, side, count = np.random.default_rng(0), canvas_side(case.size), case.clips
    clips = RawClip(
        rng.integers(256, size=(count, case.frames, side, side), dtype=np.uint8),
        rng.integers(96, 160, size=(count, case.frames, 2, side // 2, side // 2), dtype=np.uint8),
        np.tile(colour_matrix(Colours(1, False)), (count, 1, 1)),
        np.tile(np.array([1.5, case.size + 1.5], np.float32), (count, 2, 1)),
        np.full((count, 2), side, np.float32),
    )
    labels = rng.integers(CLASSES, size=count, dtype=np.int32)
    return Batch(clips, labels, rng.dirichlet(np.ones(SCENES), count).astype(np.float32))


def random_weights(model: nnx.Module) -> dict[tuple[Any, ...], np.ndarray]:
    rng, weights = np.random.default_rng(0), {}
    for path, variable in nnx.to_flat_state(nnx.state(model)):
        shape = variable.shape
        is_kernel = len(shape) > 1 and path[-1] not in ("scale", "bias")  # a transformer's are stacked
        spread = (shape[0] if path[0] == "decoder" else np.prod(shape[:-1])) ** -0.5 if is_kernel else 0.1
        weights[path] = np.float32(spread) * rng.standard_normal(shape, np.float32) + (path[-1] in ("scale", "var"))
    return weights


def time_matmul() -> None:
    side, dtype = (2048, jnp.float32) if jax.default_backend() == "cpu" else (8192, jnp.bfloat16)
    matrix, product = jax.random.normal(jax.random.key(0), (side, side), dtype), jax.jit(jnp.matmul)
    about = {"flops": 2 * side**3, "platform": jax.default_backend(), "device": jax.devices()[0].device_kind}
    about["has_bfloat16"] = transformer_dtype("auto") == jnp.bfloat16
    serve(lambda: product(matrix, matrix).block_until_ready().size, lambda: about)


def time_network(case: Case) -> None:
    settings, batch = make_settings(case), random_batch(case)
    shape = Architecture(METHODS[case.method], ModelOptions.of(settings), LossOptions.of(settings), CLASSES, SCENES)
    model = nnx.eval_shape(lambda: TrainedNetworks(shape, rngs=nnx.Rngs(0)))
    weights, prepare = (
        random_weights(model),
        jax.jit(lambda raw: shape.backbone.pixels.normalise(rgb_clips(raw, case.size))),
    )
    np.savez(
        Path(case.folder, "weights.npz"), allow_pickle=False, **{".".join(map(str, k)): weights[k] for k in weights}
    )
    np.savez(Path(case.folder, "inputs.npz"), clips=prepare(batch.clips), labels=batch.labels, scenes=batch.scenes)
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ("data",))
    if case.task == "train":
        learner = Learner(shape, StepOptions.of(settings), 100, mesh)
        state = jax.block_until_ready(learner.initial_state(0, weights))
        weights.clear()
        placed = learner.shard(batch)  # as PyTorch's clips are; in training, that overlaps with the step before

        def run() -> float:
            nonlocal state
            state, metrics = jax.block_until_ready(learner.step(state, placed))
            return float(metrics["loss"])
    else:
        for path, variable in nnx.to_flat_state(nnx.state(model)):
            variable.set_value(weights.pop(path))
        dtype = compute_dtype(shape.losses.precision)
        feed = SimpleNamespace(count=30, to_input=lambda clips: rgb_clips(clips, case.size))
        forward = CompiledEncoder(RecognizerEncoder(model.recognizer), feed, dtype, mesh)
        size = min(forward.batch_size, case.clips)
        parts = [RawClip(*(x[start : start + size] for x in batch.clips)) for start in range(0, case.clips, size)]
        parts = jax.device_put(parts)

        def run() -> float:
            return float(np.linalg.norm(np.concatenate([forward(part)["logits"] for part in parts])))

    def summary() -> Result:
        clips = jax.device_put(batch.clips)
        seconds = timeit.repeat(lambda: prepare(clips).block_until_ready(), repeat=5, number=1)
        memory = {"peak_bytes": stats["peak_bytes_in_use"]} if (stats := jax.devices()[0].memory_stats()) else {}
        return memory | {"preprocess_seconds": float(np.median(seconds)), "version": f"JAX {jax.__version__}"}

    serve(run, summary)


if __name__ == "__main__":
    restart_with_tuned_allocator()
    case = read_case()
    time_matmul() if case.task == "matmul" else time_network(case)

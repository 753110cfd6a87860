"""`soar export`: a model folder to hand on, with the network also as a serialised JAX function."""

import os
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.errors import SoarError
from soar_jax.prediction.stored import FILES, RECORD, StoredModel, find_model, read_model
from soar_jax.settings import evaluation_side
from soar_jax.storage import as_path, replacing
from soar_jax.training.preprocess import normalised

FUNCTION = "network.jaxexport"


def export(workdir: str | os.PathLike[str], out: Path) -> None:
    source = find_model(as_path(workdir))
    model = read_model(source)
    if out.exists() and any(out.iterdir()):
        raise SoarError(f"{out} is not empty. Pass a new --out, or delete it first.")
    contents = {FUNCTION: _serialised(model)} | {name: (source / name).read_bytes() for name in FILES}
    for name in sorted(contents, key=lambda name: name == RECORD):  # without its record, a folder is no model
        with replacing(out / name) as scratch:
            scratch.write_bytes(contents[name])


def _serialised(model: StoredModel) -> bytes:
    graph, variables = nnx.split(model.recognizer)

    def network(clips: jax.Array) -> dict[str, jax.Array]:
        recognizer, clips = nnx.merge(graph, jax.tree.map(jnp.asarray, variables)), normalised(clips)
        logits, features = recognizer(clips)
        if model.fusion and recognizer.anchor:
            anchor_features = recognizer.anchor(clips)
            with jax.default_matmul_precision("highest"):
                logits = model.fusion(logits, anchor_features)
        return {"logits": logits, "features": features}

    side = evaluation_side(model.config)
    clips = jax.ShapeDtypeStruct(
        (*jax.export.symbolic_shape("batch"), model.config.clip.frames, side, side, 3), "float32"
    )
    return bytes(jax.export.export(jax.jit(network), platforms=("cpu", "cuda", "tpu"))(clips).serialize())

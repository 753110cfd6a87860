"""`soar export`: a model folder to hand on, with the network also as a serialised JAX function."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import nnx

from soar_jax.inference.stored import RECORD, WEIGHTS, ModelFiles, StoredModel, from_files, has_model, read_files
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import OWN_FILES, claimed, publishing
from soar_jax.runtime.storage import as_path

FUNCTION = "network.jaxexport"


def export(workdir: str | os.PathLike[str], out: Path) -> None:
    """Writes a run's model into a folder that is new, empty, or holds the same model already."""
    files = read_files(source := as_path(workdir))
    _refuse_taken(out, files)
    function = _serialised(from_files(files, source))
    with claimed(out, f"Another process is writing to {out}. Wait for it, or pass a new --out."):
        _refuse_taken(out, files)
        with publishing(out) as draft:
            draft.file(out / FUNCTION).write_bytes(function)
            files.write(out, draft)


def _refuse_taken(out: Path, files: ModelFiles) -> None:
    present = {path.name for path in out.iterdir()} - set(OWN_FILES) if out.exists() else set()
    is_same_export = present <= {FUNCTION, RECORD, WEIGHTS} and has_model(out) and read_files(out) == files
    if present and not is_same_export:
        raise SoarError(f"{out} is not empty. Pass a new --out, or delete it first.")


@contextlib.contextmanager
def _without_source_locations() -> Iterator[None]:
    """JAX notes the file and line behind each operation, and those paths tell of this machine."""
    option = "jax_traceback_in_locations_limit"
    limit = getattr(jax.config, option)
    jax.config.update(option, 0)
    try:
        yield
    finally:
        jax.config.update(option, limit)


def _serialised(model: StoredModel) -> bytes:
    graph, variables = nnx.split(model.encoders)

    def network(clips: jax.Array) -> dict[str, jax.Array]:
        features: dict[str, jax.Array] = {}
        for encoder in nnx.merge(graph, jax.tree.map(jnp.asarray, variables)):
            features |= encoder(clips, clips.dtype)
        with jax.default_matmul_precision("highest"):
            logits = model.judge.head(features) if model.judge.head else features["logits"]
        return {"logits": logits, "features": features["view_features"]}

    (batch,) = jax.export.symbolic_shape("batch")
    viewer = model.viewer
    clips = jax.ShapeDtypeStruct((batch, viewer.clip.frames, viewer.side, viewer.side, 3), "float32")
    with _without_source_locations():
        return bytes(jax.export.export(jax.jit(network), platforms=("cpu", "cuda", "tpu"))(clips).serialize())

"""`soar export`: a model folder to hand on, which needs nothing else and holds no path."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import safetensors.numpy
from flax import nnx

from soar_jax.data.views import EvaluationViewer
from soar_jax.inference.model_card import model_card
from soar_jax.inference.model_files import ENCODER, RECORD, WEIGHTS, ModelFiles, has_model, read_files
from soar_jax.inference.stored import LargeWeights, StoredModel, from_files, read_large_weights
from soar_jax.models.encoders import FROZEN_ENCODERS
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import OWN_FILES, claimed, publishing
from soar_jax.runtime.storage import AnyPath, as_path, file_digest
from soar_jax.scoring.anchored import AnchoredHead

FUNCTION, CARD = "network.jaxexport", "README.md"


_IDENTITY = ("sha256", "checkpoint", "calibration", "classes", "settings")  # of a model, wherever its encoder is


def export(workdir: str | os.PathLike[str], out: Path) -> None:
    """Writes a run's model into a folder that is new, empty, or holds the same model already."""
    files = read_files(source := as_path(workdir))
    _refuse_taken(out, files)
    with claimed(out, f"Another process is writing to {out}. Wait for it, or pass a new --out."):
        _refuse_taken(out, files)
        with publishing(out) as draft:
            if files.record.get("large_weights"):
                files = _with_own_encoder(files, source, draft.file(out / ENCODER))
            else:
                draft.file(out / FUNCTION).write_bytes(_serialised(from_files(files, source)))
            card = model_card(files.record, _metrics(source, files))
            draft.file(out / CARD).write_text(card, encoding="utf-8", errors="backslashreplace")
            files.write(out, draft)


def _with_own_encoder(files: ModelFiles, source: AnyPath, path: Path) -> ModelFiles:
    """Writes the part of the large encoder's weights that is used, and points the record to it."""
    weights = read_large_weights(files, source)
    kind = next(FROZEN_ENCODERS[name] for name in files.record["encoders"] if FROZEN_ENCODERS[name].is_large)
    keys = kind.sized_for(weights.shapes, weights.origin).needed_keys()
    try:
        safetensors.numpy.save_file({key: weights.state_dict[key] for key in keys}, path)
    except safetensors.SafetensorError as error:  # which is how a full disk arrives
        raise SoarError(f"Cannot write {path.name} ({error}). Free some space, and export again.") from error
    path.chmod(path.parent.stat().st_mode & 0o666)  # as readable as the rest; the library keeps it private
    return files._replace(record=files.record | {"large_weights": LargeWeights(ENCODER, file_digest(path))._asdict()})


def _metrics(source: AnyPath, files: ModelFiles) -> dict[str, Any] | None:
    """The run's figures, if they are those of this very model."""
    if not (path := source / "metrics.json").exists():
        return None
    metrics = json.loads(path.read_text())
    return metrics if metrics.get("calibration") == files.record["calibration"] else None


def _refuse_taken(out: Path, files: ModelFiles) -> None:
    present = {path.name for path in out.iterdir()} - set(OWN_FILES) if out.exists() else set()
    is_export = present <= {FUNCTION, CARD, RECORD, WEIGHTS, ENCODER} and has_model(out)
    is_same_export = is_export and all(read_files(out).record[key] == files.record[key] for key in _IDENTITY)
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
    head = model.judge.head

    def network(clips: jax.Array) -> dict[str, jax.Array]:
        features: dict[str, jax.Array] = {}
        for encoder in nnx.merge(graph, jax.tree.map(jnp.asarray, variables)):
            features |= encoder(clips, clips.dtype)
        with jax.default_matmul_precision("highest"):
            logits = head(features) if isinstance(head, AnchoredHead) else features["logits"]
        return {"logits": logits, "features": features["view_features"]}

    (batch,) = jax.export.symbolic_shape("batch")
    viewer = EvaluationViewer.of(model.settings)
    clips = jax.ShapeDtypeStruct((batch, viewer.clip.frames, viewer.side, viewer.side, 3), "float32")
    with _without_source_locations():
        return bytes(jax.export.export(jax.jit(network), platforms=("cpu", "cuda", "tpu"))(clips).serialize())

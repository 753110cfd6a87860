"""Asynchronous Orbax checkpoints. No other module knows of Orbax."""

import contextlib
from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp
from flax import nnx

from soar_jax.errors import SoarError
from soar_jax.training.step import TrainState

_KEPT = 2


def latest_step(folder: Path) -> int | None:
    """The newest complete checkpoint. Orbax gives a step's folder its numeric name only once it is whole."""
    steps = [int(item.parent.name) for item in folder.glob("*/recognizer") if item.parent.name.isdigit()]
    return max(steps, default=None)


class CheckpointWriter(contextlib.AbstractContextManager):
    """Saves in the background. Leaving the block waits for the last save.

    Each part of the model is an item, so that it can be restored alone. Items are plain dicts and lists, so that the
    stored names depend on no class of Flax's or Optax's.
    """

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def save(self, step: int, state: TrainState) -> None:
        trees = nnx.to_pure_dict(nnx.merge_state(state.params, state.rest)) | {"optimizer": _optimizer_item(state)}
        items = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def __exit__(self, *_: object) -> None:
        self._manager.close()


def restore_state(folder: Path, step: int, like: TrainState) -> TrainState:
    """The whole training state, on the shardings of the abstract state `like`."""
    parts = nnx.to_pure_dict(nnx.merge_state(like.params, like.rest))
    values = {name: _restore(folder, step, name, tree) for name, tree in parts.items()}
    saved = _restore(folder, step, "optimizer", _optimizer_item(like))
    optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), saved["state"])
    return TrainState(saved["step"], _filled(like.params, values), _filled(like.rest, values), optimizer)


def restore_part(folder: Path, step: int, name: str, like: nnx.Module, sharding: jax.sharding.Sharding) -> Any:
    """One part of the model, such as "recognizer" or "decoder", given an abstract module `like` it."""
    graph, state = nnx.split(like)
    shapes = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), nnx.to_pure_dict(state))
    return nnx.merge(graph, _filled(state, _restore(folder, step, name, shapes)))


def _optimizer_item(state: TrainState) -> dict[str, Any]:
    return {"step": state.step, "state": jax.tree.leaves(state.optimizer)}


def _filled(state: nnx.State, values: dict[str, Any]) -> nnx.State:
    by_path = {tuple(entry.key for entry in path): value for path, value in jax.tree.leaves_with_path(values)}
    return nnx.map_state(lambda path, variable: variable.replace(by_path[path]), state)


def _restore(folder: Path, step: int, item: str, like: Any) -> Any:
    path = folder.absolute() / str(step)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path / item, like)
    except Exception as error:  # TensorStore's failures arrive as plain Exception
        cause = str(error).strip().splitlines()[0][:200]
        raise SoarError(f"Cannot read the checkpoint {path} ({cause}). Move it away to use the one before.") from error

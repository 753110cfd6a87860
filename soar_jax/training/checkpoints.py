"""Asynchronous Orbax checkpoints. No other module knows of Orbax."""

import contextlib
from collections.abc import Iterator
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
    """Saves in the background. Leaving the block waits for the last save."""

    def __init__(self, folder: Path) -> None:
        options = ocp.CheckpointManagerOptions(max_to_keep=_KEPT, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(folder.absolute(), options=options)

    def save(self, step: int, state: TrainState) -> None:
        items = {name: ocp.args.StandardSave(tree) for name, tree in _items(state).items()}
        self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def __exit__(self, *_: object) -> None:
        self._manager.close()


def restore_state(folder: Path, step: int, like: TrainState) -> TrainState:
    """The whole training state, on the shardings of the abstract state `like`."""
    items = {name: _restore(folder, step, name, tree) for name, tree in _items(like).items()}
    variables = {"recognizer": items["recognizer"], **items["training"].get("adversaries", {})}
    variables = dict(_by_path(variables))

    def fill(state: nnx.State) -> nnx.State:
        return nnx.map_state(lambda path, variable: variable.replace(variables[path]), state)

    optimizer = jax.tree.unflatten(jax.tree.structure(like.optimizer), items["training"]["optimizer"])
    return TrainState(items["training"]["step"], fill(like.params), fill(like.rest), optimizer)


def restore_recognizer(folder: Path, step: int, like: nnx.State) -> nnx.State:
    """The recogniser's variables alone, on the shardings of the abstract state `like`."""
    variables = dict(_by_path(_restore(folder, step, "recognizer", nnx.to_pure_dict(like))))
    return nnx.map_state(lambda path, variable: variable.replace(variables[path]), like)


def _items(state: TrainState) -> dict[str, Any]:
    """Plain dicts and lists, so that the stored names depend on no class of Flax's or Optax's."""
    variables = nnx.to_pure_dict(nnx.merge_state(state.params, state.rest))
    recognizer = variables.pop("recognizer")
    training = {"step": state.step, "optimizer": jax.tree.leaves(state.optimizer)}
    return {"recognizer": recognizer, "training": training | ({"adversaries": variables} if variables else {})}


def _by_path(tree: dict[str, Any]) -> Iterator[tuple[tuple[Any, ...], jax.Array]]:
    return ((tuple(entry.key for entry in path), value) for path, value in jax.tree.leaves_with_path(tree))


def _restore(folder: Path, step: int, item: str, like: Any) -> Any:
    path = folder.absolute() / str(step)
    try:
        with ocp.StandardCheckpointer() as checkpointer:
            return checkpointer.restore(path / item, like)
    except Exception as error:  # TensorStore's failures arrive as plain Exception
        cause = str(error).strip().splitlines()[0][:200]
        raise SoarError(f"Cannot read the checkpoint {path} ({cause}). Move it away to use the one before.") from error

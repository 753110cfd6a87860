"""Asynchronous Orbax checkpoints. No other module knows of Orbax.

The state is replicated, so the leader saves its copy alone, as plain arrays, and any number of devices can read it.
"""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import nnx

from soar_jax.errors import SoarError
from soar_jax.models.pretrained import VariablePath
from soar_jax.storage import AnyPath, fingerprint, remove_tree
from soar_jax.training.step import TrainState

Variables = dict[VariablePath, np.ndarray]
_KEPT = 2
_DIGESTS, _OPTIMIZER = "digests", "optimizer"


def saved_steps(folder: AnyPath) -> list[int]:
    """The steps whose saving was completed, oldest first."""
    steps = sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []
    return [step for step in steps if any((folder / str(step)).iterdir())]


def latest_step(folder: AnyPath) -> int | None:
    return max(saved_steps(folder), default=None)


def newest_sound_step(folder: AnyPath) -> int:
    """0 if there is none. Damaged checkpoints are dropped, but only once an earlier one has been read in full."""
    faults, sound = [], 0
    for step in reversed(saved_steps(folder)):
        try:
            read(folder, step)
            sound = step
            break
        except SoarError as error:
            faults.append(str(error))
    if faults and not sound:
        raise SoarError(f"{faults[0]} There is no sound one before it. Restore it, or use a new --workdir.")
    for fault in faults:
        print(f"{fault} Going back to step {sound}.", file=sys.stderr)
    for newer in [path for path in folder.glob("*") if path.name.isdigit() and int(path.name) > sound]:
        remove_tree(newer)
    return sound


class CheckpointWriter(contextlib.AbstractContextManager):
    """Saves in the background, and drops an old checkpoint only after that. Leaving the block waits for the last save.

    Each part of the model is an item, so that it can be read alone.
    """

    def __init__(self, folder: AnyPath) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        alone = ocp.options.MultiprocessingOptions(active_processes={0})
        options = ocp.CheckpointManagerOptions(
            max_to_keep=_KEPT, cleanup_tmp_directories=True, create=False, multiprocessing_options=alone
        )
        self._manager = ocp.CheckpointManager(folder, options=options)

    def save(self, step: int, state: TrainState) -> None:
        trees = nnx.to_pure_dict(nnx.merge_state(state.params, state.rest))
        trees[_OPTIMIZER] = {
            "step": state.step,
            "key": state.key,
            "state": dict(enumerate(jax.tree.leaves(state.optimizer))),
        }
        trees = jax.tree.map(np.array, trees)  # copies, since the next step reuses the state's memory
        items: dict[str, Any] = {name: ocp.args.StandardSave(tree) for name, tree in trees.items()}
        items[_DIGESTS] = ocp.args.JsonSave({name: _digest(_flat(name, tree)) for name, tree in trees.items()})
        with self._reporting_failure():
            self._manager.save(step, args=ocp.args.Composite(**items), force=True)

    def __exit__(self, *_: object) -> None:
        with self._reporting_failure():
            self._manager.close()

    @contextlib.contextmanager
    def _reporting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # TensorStore's failures arrive as ValueError, or as plain Exception
            raise SoarError(
                f"Cannot save a checkpoint in {self._folder} ({_cause(error)}). Earlier ones are untouched. "
                "Free some space there, and run the same command again."
            ) from error


def digests(folder: AnyPath, step: int) -> dict[str, str]:
    """A digest of each item's values, by its name."""
    with _reporting_damage(path := folder / str(step)):
        return json.loads((path / _DIGESTS / "metadata").read_text())


def read(folder: AnyPath, step: int, *items: str) -> Variables:
    """The values of some items, such as "recognizer", or of all. Each path starts with its item's name."""
    values: Variables = {}
    expected, path = digests(folder, step), epath.Path(folder) / str(step)
    with _reporting_damage(path), contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        for item in items or expected:
            found = _flat(item, handler.restore(path / item))
            if _digest(found) != expected[item]:
                raise ValueError(f"its {item} is not what was saved")
            values |= found
    return values


def restore_state(folder: AnyPath, step: int, like: TrainState) -> TrainState:
    """The whole training state on the host, given an abstract one `like` it."""
    values: dict[VariablePath, Any] = read(folder, step)
    params, rest = (nnx.map_state(lambda path, v: v.replace(values[path]), part) for part in (like.params, like.rest))
    leaves, structure = jax.tree.flatten(like.optimizer)
    optimizer = jax.tree.unflatten(structure, [values[_OPTIMIZER, "state", n] for n in range(len(leaves))])
    return TrainState(values[_OPTIMIZER, "step"], values[_OPTIMIZER, "key"], params, rest, optimizer)


def model_items(folder: AnyPath, step: int) -> list[str]:
    return [item for item in digests(folder, step) if item != _OPTIMIZER]


def _flat(item: str, tree: dict[Any, Any]) -> Variables:
    """Orbax turns the numbers in a path into text."""
    return {
        (item, *(int(key) if str(key).isdigit() else key for key in path)): np.asarray(value)
        for path, value in nnx.traversals.flatten_mapping(tree).items()
    }


def _digest(values: Variables) -> str:
    return fingerprint(
        {str(path): hashlib.sha256(np.ascontiguousarray(v).data).hexdigest() for path, v in values.items()}
    )


@contextlib.contextmanager
def _reporting_damage(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SoarError(f"Cannot read the checkpoint {path} ({_cause(error)}).") from error


def _cause(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]

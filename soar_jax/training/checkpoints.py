"""Asynchronous Orbax checkpoints. No other module knows of Orbax.

The state is replicated, so the leader saves its copy alone, as plain arrays, and any number of devices can read it.
"""

import contextlib
import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from etils import epath
from flax import nnx

from soar_jax.models.variables import VariablePath, Variables
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath, fingerprint, remove_tree
from soar_jax.runtime.terminal import warn
from soar_jax.training.step import TrainState

_KEPT = 2
_DIGESTS, _OPTIMIZER = "digests", "optimizer"


# TensorStore starts its messages with a status. These blame the system, not the content.
_PASSING_STATUS = re.compile(r"\b(UNAVAILABLE|RESOURCE_EXHAUSTED|PERMISSION_DENIED|DEADLINE_EXCEEDED|UNAUTHENTICATED):")


class DamagedCheckpointError(SoarError):
    """A checkpoint's files do not hold what was saved."""


def saved_steps(folder: AnyPath) -> list[int]:
    """Lists the steps whose saving was completed, oldest first."""
    steps = sorted(ocp.utils.checkpoint_steps(folder)) if folder.exists() else []
    return [step for step in steps if any((folder / str(step)).iterdir())]


def latest_step(folder: AnyPath) -> int | None:
    """Returns the newest saved step, if there is one."""
    return max(saved_steps(folder), default=None)


def newest_sound_step(folder: AnyPath) -> int:
    """Returns the newest step that reads in full, or 0 if none is saved. Damaged ones after it are set aside."""
    damaged: dict[int, DamagedCheckpointError] = {}
    sound = 0
    for step in reversed(saved_steps(folder)):
        if (fault := _damage(folder, step) and _damage(folder, step)) is None:  # once may be a passing fault
            sound = step
            break
        damaged[step] = fault
    if damaged and not sound:
        raise SoarError(f"{damaged[max(damaged)]} There is no sound one before it. Restore it, or use a new --workdir.")
    for step, fault in damaged.items():
        aside = folder.parent / "damaged" / f"{step}-{uuid.uuid4().hex[:8]}"
        aside.parent.mkdir(parents=True, exist_ok=True)
        (folder / str(step)).rename(aside)
        warn(f"{fault} It is now in {aside}. Going back to step {sound}.")
    for empty in [path for path in folder.glob("*") if path.name.isdigit() and not any(path.iterdir())]:
        remove_tree(empty)  # Orbax would take it for the latest step
    return sound


def _damage(folder: AnyPath, step: int) -> DamagedCheckpointError | None:
    try:
        read(folder, step)
    except DamagedCheckpointError as error:
        return error
    return None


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
        """Copies the state, and starts to save it."""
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
    """Reads a digest of each item's values, by its name."""
    with _reporting_damage(path := folder / str(step)):
        return json.loads((path / _DIGESTS / "metadata").read_text())


def read(folder: AnyPath, step: int, *items: str) -> Variables:
    """Reads the values of some items, such as "recognizer", or of all. Each path starts with its item's name."""
    values: Variables = {}
    expected = digests(folder, step)
    path = epath.Path(folder) / str(step)
    with _reporting_damage(path), contextlib.closing(ocp.PyTreeCheckpointHandler()) as handler:
        for item in items or expected:
            found = _flat(item, handler.restore(path / item))
            if _digest(found) != expected[item]:
                raise ValueError(f"its {item} is not what was saved")
            values |= found
    return values


def restore_state(folder: AnyPath, step: int, like: TrainState) -> TrainState:
    """Reads the whole training state on the host, given an abstract one `like` it."""
    values: dict[VariablePath, Any] = read(folder, step)
    params, rest = (nnx.map_state(lambda path, v: v.replace(values[path]), part) for part in (like.params, like.rest))
    leaves, structure = jax.tree.flatten(like.optimizer)
    optimizer = jax.tree.unflatten(structure, [values[_OPTIMIZER, "state", n] for n in range(len(leaves))])
    return TrainState(values[_OPTIMIZER, "step"], values[_OPTIMIZER, "key"], params, rest, optimizer)


def model_items(folder: AnyPath, step: int) -> list[str]:
    """Lists a checkpoint's items, but for the optimiser's."""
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
    """Tells a checkpoint that is damaged from one that the system cannot read just now."""
    try:
        yield
    except Exception as error:  # TensorStore's failures arrive as ValueError, or as plain Exception
        message = f"Cannot read the checkpoint {path} ({_cause(error)})."
        if _is_passing(error):
            raise SoarError(f"{message} Nothing was changed. Run the same command again.") from error
        raise DamagedCheckpointError(message) from error


def _is_passing(error: BaseException | None) -> bool:
    if error is None or isinstance(error, FileNotFoundError):
        return False
    is_systems = isinstance(error, OSError | MemoryError) or _PASSING_STATUS.search(str(error)) is not None
    return is_systems or _is_passing(error.__cause__)


def _cause(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[0][:200]

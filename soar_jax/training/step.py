"""The training state, and the one jitted step that every method goes through."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from flax import nnx
from jax.sharding import Mesh

from soar_jax.config.options import StepOptions
from soar_jax.data.preprocess import rgb_clips
from soar_jax.data.raw import RawClip
from soar_jax.losses.scene import SceneBalance
from soar_jax.models.variables import VariablePath, assign
from soar_jax.runtime.devices import compute_dtype, products_for, replicated, split_along
from soar_jax.training.networks import Architecture, TrainedNetworks
from soar_jax.training.objective import Metrics, objective
from soar_jax.training.optimizer import make_optimizer

_AUGMENTING_CLIPS, _AUGMENTING_OUTLIERS = 2, 3  # folded into a microbatch's key; the objective folds in 1


class TrainState(NamedTuple):
    """All that a step reads and replaces."""

    step: jax.Array
    key: jax.Array  # the data of the dropout key, which is no constant so that all seeds share one compiled step
    params: nnx.State  # what the optimiser updates
    rest: nnx.State  # batch statistics and frozen weights
    optimizer: Any


class Batch(NamedTuple):
    """The examples of one step."""

    clips: RawClip
    labels: Any  # int32 [B]
    scenes: Any  # float32 [B, N], or None without a scene head
    outliers: RawClip | None = None
    scene_balance: SceneBalance | None = None


class Learner:
    """Creates and advances a `TrainState` that is replicated over the mesh."""

    def __init__(self, architecture: Architecture, options: StepOptions, steps_per_epoch: int, mesh: Mesh) -> None:
        self._architecture = architecture
        self._options = options
        self._mesh = mesh
        self._steps_per_epoch = steps_per_epoch
        self._optimizer, self._schedule = make_optimizer(options.optimizer, steps_per_epoch)
        self._graph = nnx.graphdef(nnx.eval_shape(lambda: TrainedNetworks(architecture, rngs=nnx.Rngs(0))))
        # Run once, so not worth the seconds that optimising it would take.
        unoptimised = {"xla_backend_optimization_level": 0}
        self._create = jax.jit(self._new_state, out_shardings=replicated(mesh), compiler_options=unoptimised)
        self.step = jax.jit(self._step, donate_argnums=0, out_shardings=replicated(mesh))

    def initial_state(self, seed: int, pretrained: Mapping[VariablePath, np.ndarray]) -> TrainState:
        """Draws random weights from the seed, except for the variables in `pretrained`."""
        return self._create(seed, dict(pretrained))

    def abstract_state(self) -> TrainState:
        """Returns a state's shapes and types, for restoring into."""
        return self._create.eval_shape(0, {})

    def place(self, state: TrainState) -> TrainState:
        """Sends a state of which every host has a copy to the devices."""
        return jax.tree.map(lambda x: jax.make_array_from_process_local_data(replicated(self._mesh), x), state)

    def shard(self, batch: Batch) -> Batch:
        """Sends this host's share of a batch to the devices as microbatches [A, B / A, ...], split over the mesh."""
        size = self._options.microbatch_size // jax.process_count()
        sharding = split_along(self._mesh, axis=1)
        return jax.tree.map(
            lambda x: jax.make_array_from_process_local_data(sharding, x.reshape(-1, size, *x.shape[1:])), batch
        )

    def _new_state(self, seed: jax.Array, pretrained: dict[VariablePath, np.ndarray]) -> TrainState:
        weights_key, dropout_key = jax.random.split(jax.random.key(seed))
        model = TrainedNetworks(self._architecture, rngs=nnx.Rngs(weights_key))
        assign(model, pretrained)
        params, rest = nnx.state(model, model.is_trainable, ...)
        return TrainState(
            jnp.zeros((), jnp.int32), jax.random.key_data(dropout_key), params, rest, self._optimizer.init(params)
        )

    def _step(self, state: TrainState, batch: Batch) -> tuple[TrainState, Metrics]:
        count = len(batch.labels)
        keys = jax.random.split(jax.random.fold_in(jax.random.wrap_key_data(state.key), state.step), count)
        differentiate = jax.grad(self._loss, has_aux=True)
        progress = state.step // self._steps_per_epoch / self._options.optimizer.epochs

        def accumulate(carry: tuple[Any, nnx.State], inputs: tuple[Batch, jax.Array]) -> tuple[Any, Metrics]:
            total, rest = carry
            gradient, (rest, metrics) = differentiate(state.params, rest, *inputs, progress)
            return (optax.tree.add_scale(total, 1 / count, gradient), rest), metrics

        start = (optax.tree.zeros_like(state.params), state.rest)
        with products_for(compute_dtype(self._architecture.losses.precision)):
            (gradient, rest), metrics = jax.lax.scan(accumulate, start, (batch, keys), unroll=count == 1)
        updates, optimizer = self._optimizer.update(gradient, state.optimizer, state.params)
        metrics = jax.tree.map(jnp.mean, metrics)
        metrics |= {"gradient_norm": optax.tree.norm(gradient), "learning_rate": self._schedule(state.step)}
        params = optax.apply_updates(state.params, updates)
        return TrainState(state.step + 1, state.key, params, rest, optimizer), metrics

    def _loss(
        self, params: nnx.State, rest: nnx.State, batch: Batch, key: jax.Array, progress: jax.Array
    ) -> tuple[jax.Array, tuple[nnx.State, Metrics]]:
        model = nnx.merge(self._graph, params, rest, copy=True)
        clips = self._inputs(batch.clips, jax.random.fold_in(key, _AUGMENTING_CLIPS))
        outliers = batch.outliers and self._inputs(batch.outliers, jax.random.fold_in(key, _AUGMENTING_OUTLIERS))
        loss, metrics = objective(
            model, clips, batch.labels, batch.scenes, key, self._architecture, outliers, progress, batch.scene_balance
        )
        return loss, (nnx.state(model, model.is_trainable, ...)[1], metrics)

    def _inputs(self, raw: RawClip, key: jax.Array) -> jax.Array:
        clips = rgb_clips(raw, self._options.clip_size)
        if augment := self._architecture.method.augment:
            clips = augment(clips, key)
        return self._architecture.backbone.pixels.normalise(clips)

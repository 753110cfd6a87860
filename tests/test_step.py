"""The jitted step: the mesh and the microbatches must not change the result."""

import jax
import numpy as np
import pytest
from flax import nnx
from jax.sharding import Mesh

from soar_jax import SoarError
from soar_jax.config import load_config
from soar_jax.config.options import StepOptions
from soar_jax.data.raw import RawClip
from soar_jax.experiment.choices import architecture_of, check_mesh
from soar_jax.runtime import devices
from soar_jax.training import checkpoints
from soar_jax.training.step import Batch, Learner
from soar_jax.video.colour import Colours, colour_matrix


def make_learner(device_count, scenes=3, **settings):
    config = load_config("demo")
    config.clip.update(frames=4, short_side=32, size=32)
    config.train.update(optimizer="sgd", learning_rate=0.1, warmup_epochs=0.0, batch_size=8, microbatch_size=4)
    config.update_from_flattened_dict(settings)
    mesh = Mesh(np.array(jax.devices()[:device_count]), ("data",))
    return Learner(architecture_of(config, 5, scenes), StepOptions.of(config), 10, mesh)


def make_batch(size=8):
    rng = np.random.default_rng(0)
    clips = RawClip(
        rng.integers(256, size=(size, 4, 38, 38), dtype=np.uint8),
        rng.integers(256, size=(size, 4, 2, 19, 19), dtype=np.uint8),
        np.tile(colour_matrix(Colours(1, False)), (size, 1, 1)),
        rng.uniform([0, 30], [4, 38], (size, 2, 2)).astype(np.float32),
        np.full((size, 2), 38, np.float32),
    )
    return Batch(clips, rng.integers(5, size=size, dtype=np.int32), rng.dirichlet(np.ones(3), size).astype(np.float32))


def flat(tree):
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(jax.device_get(tree))])


def change(learner, batch):
    """How one step moves the parameters and the statistics, and what it reports."""
    state = learner.initial_state(0, {})
    before = flat(state.params), flat(state.rest)
    state, metrics = learner.step(state, learner.shard(batch))
    return flat(state.params) - before[0], flat(state.rest) - before[1], jax.tree.map(float, metrics)


@pytest.fixture(scope="module")
def learners():
    return make_learner(1), make_learner(4)


def test_one_step_on_four_devices_equals_the_step_on_one(learners, record_property):
    one, four = (change(learner, make_batch()) for learner in learners)
    assert {"reconstruction_loss", "scene_loss", "guide_loss"} < set(one[2])
    assert four[2] == pytest.approx(one[2], rel=1e-4)
    errors = [np.linalg.norm(a - b) / np.linalg.norm(a) for a, b in zip(one[:2], four[:2], strict=True)]
    record_property("relative errors", str(errors))
    assert max(errors) < 1e-4


def test_devices_split_the_batch_and_reuse_the_state(learners):
    learner = learners[1]
    state, batch = learner.initial_state(0, {}), learner.shard(make_batch())
    assert [shard.data.shape[:2] for shard in batch.clips.luma.addressable_shards] == [(2, 1)] * 4
    program = learner.step.lower(state, batch).compile().as_text()
    assert "all-reduce" in program and "all-gather" not in program
    jax.block_until_ready(learner.step(state, batch))
    assert all(leaf.is_deleted() for leaf in jax.tree.leaves(state.params))


def test_a_checkpoint_from_four_devices_restores_on_one(learners, tmp_path):
    one, four = learners
    state, _ = four.step(four.initial_state(0, {}), four.shard(make_batch()))
    with checkpoints.CheckpointWriter(tmp_path) as writer:
        writer.save(1, state)
    restored = one.place(checkpoints.restore_state(tmp_path, 1, one.abstract_state()))
    np.testing.assert_array_equal(flat(restored), flat(state))
    assert {len(leaf.devices()) for leaf in jax.tree.leaves(restored)} == {1}


def test_accumulation_averages_gradients_and_chains_statistics():
    learner = make_learner(1, scenes=0, **{"method": "edl", "model.dropout": 0.0, "train.clip_norm": 1e9})
    batch = make_batch()._replace(scenes=None)
    both = change(learner, batch)
    first, second = (change(learner, jax.tree.map(lambda x, h=h: x[h], batch)) for h in (np.s_[:4], np.s_[4:]))
    np.testing.assert_allclose(both[0], (first[0] + second[0]) / 2, atol=1e-6)
    np.testing.assert_allclose(both[1], 0.9 * first[1] + second[1], atol=1e-5)
    assert both[2]["loss"] == pytest.approx((first[2]["loss"] + second[2]["loss"]) / 2)


def test_frozen_stages_keep_their_weights_and_statistics():
    learner = make_learner(1, scenes=0, **{"method": "edl", "model.frozen_stages": 2})
    state = learner.initial_state(0, {})

    def variables(state):
        merged = nnx.merge_state(state.params, state.rest)["recognizer"]["backbone"]
        return {path: np.array(variable[...]) for path, variable in nnx.to_flat_state(merged)}

    before = variables(state)
    after = variables(learner.step(state, learner.shard(make_batch()._replace(scenes=None)))[0])
    moved = {path for path in before if not np.array_equal(before[path], after[path])}
    assert moved == {path for path in before if path[:2] in (("stages", 2), ("stages", 3))}


def test_a_mesh_that_does_not_divide_the_microbatch_is_refused():
    config = load_config("demo")
    config.train.batch_size = 6
    with pytest.raises(SoarError, match=r"6 known clips.*4 devices.*microbatch_size"):
        check_mesh(devices.data_mesh(), config)

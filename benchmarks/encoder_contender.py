"""Times V-JEPA 2's first 20 blocks on 96 tokens a clip: ours, in `transformers`, or in ONNX Runtime.

Ours draws random weights and clips, and leaves them for the others. It goes on to pool the tokens, and they do not.
"""

import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).parents[1]))  # the package need not be installed

import numpy as np
from safetensors.numpy import load_file, save_file
from timing import Case, read_case, serve

_STEPS, _SIDE = 6, 4  # of a clip of 96 tubelets
_WIDTH, _BLOCKS = 1024, 20


def time_ours(case: Case) -> None:
    import jax
    from flax import nnx

    from soar_jax.models.encoders.focus import pool_tokens
    from soar_jax.models.encoders.vjepa2 import Sizes, Vjepa2
    from soar_jax.models.pixels import IMAGENET
    from soar_jax.runtime.devices import transformer_dtype

    rng = np.random.default_rng(0)
    network = nnx.eval_shape(lambda: Vjepa2(Sizes(_WIDTH, _BLOCKS, 4 * _WIDTH), rngs=nnx.Rngs(0)))
    weights = {
        key: np.float32(0.02) * rng.standard_normal(shape, np.float32) + ("norm" in key and key.endswith("weight"))
        for key, shape in network.torch_shapes().items()
    }
    clips = rng.integers(256, size=(case.clips, 2 * _STEPS, 16 * _SIDE, 16 * _SIDE, 3), dtype=np.uint8)
    save_file(weights, Path(case.folder, "weights.safetensors"))
    np.save(Path(case.folder, "clips.npy"), IMAGENET.normalise(jax.numpy.asarray(clips, np.float32)))

    dtype = transformer_dtype("auto")
    values = network.import_weights(weights)
    for path, variable in nnx.to_flat_state(nnx.state(network)):
        variable.set_value(values.pop(path).astype(dtype if path[-1] == "kernel" else np.float32))
    del weights
    graph, variables = nnx.split(network)
    tubelets = clips.reshape(-1, _STEPS, 2, _SIDE, 16, _SIDE, 16, 3).transpose(0, 1, 3, 5, 2, 4, 6, 7)
    positions = np.tile(np.indices((_STEPS, _SIDE, _SIDE)).reshape(3, -1).T, (case.clips, 1, 1))
    inputs = jax.device_put((variables, tubelets.reshape(*positions.shape[:2], -1), positions))

    @jax.jit
    def encode(variables: nnx.State, pixels: jax.Array, positions: jax.Array) -> tuple[jax.Array, jax.Array]:
        tokens = nnx.merge(graph, variables)(pixels, positions, dtype)
        shares = jax.numpy.full(positions.shape[:2], 1 / positions.shape[1])
        return jax.numpy.linalg.norm(tokens), jax.vmap(pool_tokens)(tokens, positions[..., 0], shares)

    serve(lambda: float(encode(*inputs)[0]), lambda: {"version": f"JAX {jax.__version__}, {dtype}"})


def time_theirs(case: Case) -> None:
    import torch
    import transformers

    config = transformers.VJEPA2Config(num_hidden_layers=_BLOCKS, crop_size=16 * _SIDE, frames_per_clip=2 * _STEPS)
    with torch.device("meta"):
        whole = transformers.VJEPA2Model(config)
    weights = {key: torch.from_numpy(x) for key, x in load_file(Path(case.folder, "weights.safetensors")).items()}
    whole.load_state_dict(weights, strict=False, assign=True)
    whole.encoder.layernorm = torch.nn.Identity()  # type: ignore[assignment]

    class Tokens(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.encoder = whole.encoder

        def forward(self, clips: torch.Tensor) -> torch.Tensor:
            return self.encoder(clips).last_hidden_state

    device = "cuda" if torch.cuda.is_available() else "cpu"
    dtype = torch.bfloat16 if "bfloat16" in case.setting else torch.float32
    network: Any = Tokens().eval().requires_grad_(False).to(device, dtype)
    clips = torch.from_numpy(np.load(Path(case.folder, "clips.npy"))).movedim(-1, 2).contiguous().to(device, dtype)
    if "onnx" in case.setting:
        import onnxruntime

        torch.onnx.export(network, (clips,), file := str(Path(case.folder, "encoder.onnx")), dynamo=False)
        session = onnxruntime.InferenceSession(file)
        feed = {session.get_inputs()[0].name: clips.numpy()}
        about = {"version": f"ONNX Runtime {onnxruntime.__version__}"}
        serve(lambda: float(np.linalg.norm(session.run(None, feed)[0])), lambda: about)
        return
    if "compile" in case.setting:
        network = torch.compile(network, options={"freezing": True, "triton.cudagraphs": device == "cuda"})
    with torch.no_grad():
        about = {"version": f"PyTorch {torch.__version__}, transformers {transformers.__version__}"}
        serve(lambda: network(clips).float().norm().item(), lambda: about)


if __name__ == "__main__":
    case = read_case()
    time_ours(case) if "ours" in case.setting else time_theirs(case)

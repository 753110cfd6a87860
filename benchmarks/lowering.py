"""Times the I3D-R50 backbone as we lower it, beside the same network on XLA's own 3D convolution and pooling."""

import contextlib
import statistics
import time
from collections.abc import Callable
from unittest import mock

import jax
import jax.numpy as jnp
from flax import nnx
from jax import lax

from soar_jax.models import conv, resnet
from soar_jax.training.devices import keep_freed_memory

CLIPS = (2, 32, 224, 224, 3)


def native_conv(x: jax.Array, kernel: jax.Array, stride: conv.Triple) -> jax.Array:
    padding = [(k // 2, k // 2) for k in kernel.shape[:3]]
    return lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=("NTHWC", "THWIO", "NTHWC"))


def native_pool(x: jax.Array, size: conv.Triple, stride: conv.Triple) -> jax.Array:
    return nnx.max_pool(x, size, stride, [((k - 1) // 2, (k - 1) // 2) for k in size])


def median_seconds(run: Callable[[], object]) -> float:
    times = []
    for _ in range(5):
        start = time.perf_counter()
        jax.block_until_ready(run())
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])  # after compiling, and after the first touch of the memory


def measure(model: resnet.ResNet3D, clips: jax.Array) -> tuple[float, float]:
    graph, (params, rest) = nnx.graphdef(model), nnx.state(model, nnx.Param, ...)

    def output(params: nnx.State, rest: nnx.State, clips: jax.Array, train: bool) -> jax.Array:
        return jnp.square(nnx.merge(graph, params, rest, copy=True)(clips, train)).mean()

    forward, gradient = (jax.jit(function, static_argnums=3) for function in (output, jax.grad(output)))
    return (
        median_seconds(lambda: forward(params, rest, clips, False)),
        median_seconds(lambda: gradient(params, rest, clips, True)),
    )


def main() -> None:
    keep_freed_memory()
    model = resnet.ResNet3D(resnet.BACKBONES["i3d_r50"], rngs=nnx.Rngs(0))
    clips = jax.random.normal(jax.random.key(0), CLIPS)
    print(f"JAX {jax.__version__} on {jax.default_backend()}, clips {CLIPS}")
    for name in ("lowered", "native"):
        with contextlib.ExitStack() as patches:
            if name == "native":
                patches.enter_context(mock.patch.object(conv, "conv3d", native_conv))
                patches.enter_context(mock.patch.object(resnet, "max_pool", native_pool))
            forward, gradient = measure(model, clips)
        print(f"{name:8} inference {forward:.2f} s, forward and backward {gradient:.2f} s")


if __name__ == "__main__":
    main()

"""The same as `soar prepare`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("prepare")

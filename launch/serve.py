"""The same as `soar serve`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("serve")

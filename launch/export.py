"""The same as `soar export`."""

from soar_jax.cli import run

if __name__ == "__main__":
    run("export")

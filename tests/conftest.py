import importlib.util
import os
import socket
from pathlib import Path

import hypothesis
import jax
import pytest

# Before anything touches a device: the tests in this process see a mesh of four.
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_num_cpu_devices", 4)
# Compiling takes most of the tests' time. This changes only the machine code, here and in subprocesses.
os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = "1"
jax.config.update("jax_disable_most_optimizations", True)
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["HF_HUB_OFFLINE"] = "1"

pytest_plugins = ["runs", "recordings"]

hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["SOAR_CACHE"] = str(folder)
    root = tmp_path_factory.getbasetemp()
    compilations = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "compilations"  # for all workers
    options = {"jax_compilation_cache_dir": str(compilations), "jax_persistent_cache_min_compile_time_secs": 0.05}
    for name, value in options.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)  # for subprocesses
    return folder


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    resolve = socket.getaddrinfo

    def guarded(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"a test looked up {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)


@pytest.fixture(scope="session")
def shared():
    if "SOAR_TEST_DATA" not in os.environ:
        pytest.skip("SOAR_TEST_DATA does not name the folder of real videos and reference outputs")
    return Path(os.environ["SOAR_TEST_DATA"]).absolute()


@pytest.fixture(scope="session")
def seeded(shared):
    """The module that makes the weights and clips behind the reference outputs."""
    spec = importlib.util.spec_from_file_location("seeded", shared / "reference" / "seeded.py")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module

"""Several processes that do one job. Every host calls these functions at the same points, in the same order."""

import ipaddress
import json
import time
import uuid
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.storage import AnyPath

Result = TypeVar("Result")
HEARTBEAT_SECONDS = 60  # a host that is silent for this long is taken for dead, and the others exit
_SHORTEST_MESSAGE = 64
_SECONDS_TO_APPEAR = 10  # a network disk can take a moment to show another host's file


def connect(coordinator: str | None, processes: int | None, process_id: int | None) -> None:
    """Joins the others, before anything touches a device. Without arguments, the TPU or Slurm names them."""
    jax.config.update("jax_enable_preemption_service", False)  # it would take SIGTERM from our own handler
    try:
        jax.distributed.initialize(
            coordinator,
            processes,
            process_id,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator if coordinator and _is_loopback(coordinator) else None,
            heartbeat_timeout_seconds=HEARTBEAT_SECONDS,
        )
    except ValueError as error:
        raise SoarError(
            f"Cannot join the other hosts: {error} Start under srun or on a TPU pod, or pass --coordinator=HOST:PORT, "
            "--processes=N and --process-id=I."
        ) from error


def count() -> int:
    """Returns the number of hosts."""
    return jax.process_count() if jax.distributed.is_initialized() else 1


def index() -> int:
    """Returns this host's number, from 0."""
    return jax.process_index() if jax.distributed.is_initialized() else 0


def is_leader() -> bool:
    """Tells whether this is the one host that writes checkpoints, logs and results."""
    return index() == 0


def gather(value: Any) -> list[Any]:
    """Collects each host's JSON value. It also waits for them all."""
    if count() == 1:
        return [value]
    text = json.dumps(value).encode()
    longest = int(multihost_utils.process_allgather(np.array([len(text)], np.int32), tiled=True).max())
    padded = text.ljust(max(1 << (longest - 1).bit_length(), _SHORTEST_MESSAGE))  # few sizes, so few compilations
    rows = multihost_utils.process_allgather(np.frombuffer(padded, np.uint8)[None], tiled=True)
    return [json.loads(row.tobytes()) for row in rows]


def on_leader(work: Callable[[], Result]) -> Result:
    """Does the work on the leader alone, and gives every host its JSON result, or its error."""
    if count() == 1:
        return work()
    outcome: dict[str, Any] = {}
    try:
        outcome["result"] = work() if is_leader() else None
    except (SoarError, OSError) as error:
        outcome["error"] = str(error)
    if "error" in (outcome := gather(outcome)[0]):
        raise SoarError(outcome["error"])
    return outcome["result"]


def check_shared(folder: AnyPath) -> None:
    """Refuses a folder in which some host does not see what the leader writes."""
    if count() == 1:
        return
    probe = folder / on_leader(lambda: f".probe-{uuid.uuid4().hex}")
    on_leader(lambda: folder.mkdir(parents=True, exist_ok=True) or probe.write_text("probe"))
    deadline = time.monotonic() + _SECONDS_TO_APPEAR
    while not probe.exists() and time.monotonic() < deadline:
        time.sleep(0.5)
    blind = [str(host) for host, seen in enumerate(gather(probe.exists())) if not seen]
    on_leader(probe.unlink)
    if blind:
        raise SoarError(
            f"Process {', '.join(blind)} does not see what process 0 writes in {folder}. Pass a --workdir on gs:// or "
            "on a disk that all hosts share."
        )


def _is_loopback(address: str) -> bool:
    host = address.rpartition(":")[0].strip("[]")
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False

"""One process of a test's pod: `soar` on loopback, which sends itself the signal in $SIGNAL_AT=STEP:NAME."""

import functools
import os
import signal
import sys

import jax
from jaxlib import _jax

from soar_jax.cli import main
from soar_jax.experiment import evaluate
from soar_jax.runtime import hosts
from soar_jax.training import loop


def signalling(step, metrics, finite=loop._finite):
    at, _, name = os.environ.get("SIGNAL_AT", "").partition(":")
    if at == str(step):
        os.kill(os.getpid(), signal.Signals[name])
    return finite(step, metrics)


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 2)
    # Gloo would listen on whatever the machine's name resolves to.
    _jax.make_gloo_tcp_collectives = functools.partial(_jax.make_gloo_tcp_collectives, hostname="127.0.0.1")
    loop._finite, evaluate.write_report, hosts._SECONDS_TO_APPEAR = signalling, lambda path, *_: path.touch(), 0
    sys.exit(main(sys.argv[1:]))

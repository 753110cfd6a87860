"""A run as something that encodes sets of videos and fits a head to them: a trained network, or `focus`."""

from soar_jax.experiment.choices import method_of
from soar_jax.experiment.encoded.base import EncodedRun
from soar_jax.experiment.encoded.focus import FocusRun
from soar_jax.experiment.encoded.network import NetworkRun
from soar_jax.experiment.workdir import Run, Workdir


def open_encoders(run: Run, folder: Workdir) -> EncodedRun:
    """Opens a run's encoders, at its newest checkpoint if it has any."""
    return NetworkRun(run, folder) if method_of(run.config).trains_network else FocusRun(run, folder)

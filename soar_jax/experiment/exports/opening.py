"""Opens an export, and encodes the videos that a command names."""

import contextlib
import tempfile
from collections.abc import Collection
from pathlib import Path

import numpy as np

from soar_jax.config import check_values, default_config, overridden
from soar_jax.data.video_sets import VideoSet
from soar_jax.experiment.encoded.base import EncodedSet
from soar_jax.experiment.set_pass import SetPass
from soar_jax.experiment.sets import verify_sets
from soar_jax.experiment.workdir import Workdir
from soar_jax.inference.compiled import CompiledEncoder
from soar_jax.inference.feature_cache import KeyedEncoder
from soar_jax.inference.model_files import has_model, read_files
from soar_jax.inference.stored import from_files
from soar_jax.models.encoders import Encoder
from soar_jax.runtime.errors import SoarError
from soar_jax.runtime.publishing import claimed
from soar_jax.runtime.storage import AnyPath, Arrays, as_path, fingerprint
from soar_jax.scoring.focus import FocusHead
from soar_jax.sources.listing import Listing, check_classes

_READING_KEYS = ("data.test", "data.unknown", "data.group_pattern", "data.tolerance", "data.workers")


def is_export(path: str | Path) -> bool:
    """Tells whether a folder holds a model, and is neither a work directory nor a part of one."""
    folder = as_path(path)
    is_part = folder.name in ("model", "previous") and Workdir(str(folder.parent)).record.exists()
    return has_model(folder) and not (is_part or Workdir(path).record.exists())


class Export:
    """An exported model, and the settings that a command has given for it."""

    def __init__(self, path: str | Path, overrides: dict[str, str], more_keys: Collection[str]) -> None:
        self.path: AnyPath = as_path(path)
        self.config = overridden(default_config(), overrides)
        check_values(self.config)
        allowed = [*more_keys, *_READING_KEYS]
        if refused := sorted(set(overrides) - set(allowed)):
            raise SoarError(f"config.{refused[0]} does not apply to an export. This can set {', '.join(allowed)}.")
        self.files = read_files(self.path)
        self.model = from_files(self.files, self.path)

    def claim(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other writers out."""
        return claimed(self.path, f"Another process is writing to {self.path}. Wait for it, or stop it.")

    def verified(self, listed: dict[str, Listing]) -> dict[str, VideoSet]:
        """Makes sure of some sets' classes and files."""
        check_classes(listed, self.model.judge.classes)
        return verify_sets(listed, self.config, {})

    def encode(self, sets: dict[str, VideoSet]) -> dict[str, EncodedSet]:
        """Encodes whole sets. Only the feature cache keeps anything of that."""
        viewer = self.model.viewer
        keyed = [
            KeyedEncoder(CompiledEncoder(encoder, viewer, self.model.dtype), self._digest_of(encoder))
            for encoder in self.model.encoders
        ]
        how = SetPass(keyed, viewer, self.config.data.workers)
        encoded = {}
        for name, videos in sets.items():

            def keep(rows: np.ndarray, features: Arrays, name: str = name) -> None:
                encoded[name] = EncodedSet.of(sets[name], rows, features)

            with tempfile.TemporaryDirectory() as scratch:
                how.run(videos, Path(scratch, "pieces"), f"Encoding {name}", keep)
        return encoded

    def trained_on(self, videos: EncodedSet) -> list[str]:
        """Names those videos that the model is seen to have been fitted on. Only `focus` keeps enough to tell."""
        head = self.model.judge.head
        return videos.about["ids"][head.has_seen(videos.features)].tolist() if isinstance(head, FocusHead) else []

    def _digest_of(self, encoder: Encoder) -> str:
        if self.model.large_weights:
            return self.model.large_weights.digest if encoder.is_large else ""
        return fingerprint("export", self.files.record["sha256"])

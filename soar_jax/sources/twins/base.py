"""What all twins have in common."""

import dataclasses

from soar_jax.video.footage import Footage
from soar_jax.video.media import Media


@dataclasses.dataclass(frozen=True, slots=True)
class Twin(Media):
    """An altered form of a video, which goes by its name and shows its stretch."""

    original: Media

    @property
    def name(self) -> str:
        return self.original.name

    @property
    def stretch(self) -> tuple[float, float]:
        return self.original.stretch


@dataclasses.dataclass(frozen=True, slots=True)
class Digested(Twin):
    """The original, unaltered, with a digest that is known already. Twins of it need not read its file for theirs."""

    known_digest: int

    def open(self) -> Footage:
        return self.original.open()

    def digest(self) -> int:
        return self.known_digest

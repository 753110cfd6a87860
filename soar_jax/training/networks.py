"""Everything that training updates: the recogniser, and the modules of its loss terms."""

import dataclasses

from flax import nnx

from soar_jax.config.options import LossOptions, ModelOptions
from soar_jax.models.backbones import BACKBONES
from soar_jax.models.backbones.base import BackboneSpec
from soar_jax.models.recognizer import Recognizer
from soar_jax.models.variables import VariablePath
from soar_jax.training.methods import Method
from soar_jax.training.terms import Sizes, Term

# Each module has a random stream of its own, so that an ablation starts from the same weights in the parts it keeps.
_STREAMS = ("recognizer", "decoder", "scene_head", "auxiliary", "side_head")


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A method with its options, for some classes and scenes."""

    method: Method
    model: ModelOptions
    losses: LossOptions
    classes: int
    scenes: int = 0

    @property
    def backbone(self) -> BackboneSpec:
        """Returns the backbone's description."""
        return BACKBONES[self.model.backbone]

    @property
    def terms(self) -> list[Term]:
        """Returns the loss terms that are on."""
        return self.method.active_terms(self.backbone, self.losses)

    def make_recognizer(self, rngs: nnx.Rngs) -> Recognizer:
        """Makes the network that is deployed, with random weights."""
        model = self.model
        return Recognizer(self.backbone, self.classes, model.frozen_stages, self.method.head, model.remat, rngs=rngs)


class TrainedNetworks(nnx.Module):
    """Has the `recognizer`, and each term's module under its name."""

    def __init__(self, architecture: Architecture, *, rngs: nnx.Rngs) -> None:
        makers = {term.module_name: term.make_module for term in architecture.terms if term.make_module}
        streams = {name: nnx.Rngs(rngs.params()) for name in dict.fromkeys([*_STREAMS, *makers])}
        self.recognizer = architecture.make_recognizer(streams["recognizer"])
        sizes = Sizes(architecture.backbone, architecture.classes, architecture.scenes)
        for name, make_module in makers.items():
            setattr(self, name, make_module(sizes, streams[name]))

    def is_trainable(self, path: VariablePath, variable: nnx.Variable) -> bool:
        """Tells whether the optimiser updates a variable. It serves as an NNX filter."""
        is_frozen = path[:2] == ("recognizer", "backbone") and self.recognizer.backbone.is_frozen(path[2:])
        return isinstance(variable, nnx.Param) and not is_frozen

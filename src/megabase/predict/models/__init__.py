"""The models, by the names that `--model` takes."""

from dataclasses import dataclass
from importlib import import_module

from megabase.predict.models.base import Learner
from megabase.predict.preparation import Recipe
from megabase.runtime.backend import Backend

_SELECTED = 500


@dataclass(frozen=True)
class Kind:
    module: str
    learner: str
    top: int = _SELECTED
    """Features kept of each block unless the user says otherwise; 0 keeps all."""
    unitless: bool = False
    """Whether its class scores are no log odds, so that they are calibrated before tuning."""
    survival: bool = True

    def make(self, backend: Backend, seed: int = 0, l1_ratio: float = 0.2) -> Learner:
        module = import_module(f"{__name__}.{self.module}")
        learner: Learner = getattr(module, self.learner)(backend, seed, l1_ratio)
        return learner

    def recipe(self, top: int | None) -> Recipe:
        kept = self.top if top is None else top
        return Recipe(kept, self.module == "linear", self.learner == "Recurrent")


DEFAULT_MODEL = "elastic-net"
MODELS = {
    DEFAULT_MODEL: Kind("linear", "ElasticNet", top=0),
    "linear-svm": Kind("support_vectors", "LinearMachine", unitless=True, survival=False),
    "rbf-svm": Kind("support_vectors", "RadialMachine", unitless=True, survival=False),
    "tree": Kind("trees", "Tree", unitless=True),
    "forest": Kind("trees", "Forest", unitless=True),
    "boosting": Kind("boosting", "Boosting"),
    "mlp": Kind("networks", "Multilayer"),
    "cnn": Kind("networks", "Convolutional", top=0),
    "rnn": Kind("networks", "Recurrent", top=0),
}

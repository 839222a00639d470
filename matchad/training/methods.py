"""One record for each method: all that sets its training apart."""

from dataclasses import dataclass

from matchad.settings import METHODS
from matchad.settings.model import SSLSettings
from matchad.training.base import CohortModule
from matchad.training.batches import Sampler, full_batches, half_labelled_batches, ssl_batches
from matchad.training.module import MatchADModule, PaperModule
from matchad.training.ssl_module import PseudoLabelModule


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """How a method trains. Its settings class, in ``settings.METHODS``, has its defaults."""

    module: type[CohortModule]
    """The layers, the objective and the optimiser's schedule."""
    sampler: Sampler


RECIPES = {
    "matchad": Recipe(module=MatchADModule, sampler=half_labelled_batches),
    "paper": Recipe(module=PaperModule, sampler=full_batches),
} | {
    method: Recipe(module=PseudoLabelModule, sampler=ssl_batches)
    for method, settings in METHODS.items()
    if issubclass(settings, SSLSettings)
}

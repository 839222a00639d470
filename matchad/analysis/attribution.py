"""The features that weigh most, for the cohort and for each subject, at a bounded cost.

Shapley values for all features take a model call per feature. So a linear sketch of the model picks
the features that play on their own, and the values of those come from the model itself.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.analysis.shapley import Explainer, encoders
from matchad.cohort.regions import readable
from matchad.features.derive import to_matrix
from matchad.nn.ridge import fit_ridge
from matchad.scoring.decision import severity
from matchad.training.datamodule import CohortDataModule
from matchad.training.fit import Fit
from matchad.training.randomness import torch_stream

_REASONS = 3
_CANDIDATES = 5
_MOST_PLAYERS = 256
_SAMPLE, _SKETCH_ROWS = 64, 2048
_CELLS = 2**22
"""Input cells that may pass through the model for one table, beyond one permutation."""


@dataclass(frozen=True)
class Attribution:
    importance: pd.DataFrame
    """Each feature's mean absolute value over a sample of the cohort, by ``encoder``."""
    reasons: pd.DataFrame
    """Each row's few weightiest features."""


def attribute(data: CohortDataModule, result: Fit) -> Attribution:
    """Explain the final model, which has seen every given label."""
    cohort, model = data.cohort, result.model
    whole = Explainer(model, cohort.features.frame, data.prepared.x.cpu())
    order = torch.randperm(len(cohort), generator=torch_stream(data.settings.seed, "attribution"))
    sketch = _sketch(whole, order[:_SKETCH_ROWS])
    blocks = [cohort.blocks.get(name, "derived") for name in whole.features]
    about = pd.DataFrame(
        {"feature": whole.features, "name": map(readable, whole.features, blocks), "block": blocks}
    )
    parts = {"all": whole}
    if encoders(model) > 1:
        parts |= {str(i + 1): replace(whole, encoder=i) for i in range(encoders(model))}
    players = whole.used[sketch.mean(0).argsort(descending=True)[:_MOST_PLAYERS]]
    tables = []
    for name, part in parts.items():
        size = _values(part, order[:_SAMPLE], players[None]).abs().mean(0).numpy()
        table = about.iloc[players.numpy()].assign(
            importance=size, share=size / max(size.sum(), 1e-30)
        )
        table.insert(0, "encoder", name)
        tables.append(table.sort_values("importance", ascending=False, kind="stable"))
    reasons = _reasons(whole, sketch, about)
    reasons.insert(0, "id", cohort.meta.ids[reasons.index])
    return Attribution(pd.concat(tables, ignore_index=True), reasons.reset_index(drop=True))


def _sketch(explainer: Explainer, sample: Tensor) -> Tensor:
    """A rough size [n, used features] of each value, from a ridge fit to the model's answers."""
    x, p, ordered = explainer.x, explainer.probabilities, explainer.model.stages.ordered
    target = severity(p)[:, None] if ordered else p
    slopes = fit_ridge(x[sample] - x[sample].mean(0), target[sample].to(x))[0].weights.T
    effects = x * (slopes if ordered else slopes[explainer.stage])
    sums = x.new_zeros(len(x), len(explainer.features)).index_add_(1, explainer.sources, effects)
    return sums[:, explainer.used].abs()


def _values(explainer: Explainer, rows: Tensor, players: Tensor) -> Tensor:
    cells = len(rows) * (players.shape[1] + 1) * max(explainer.x.shape[1], 100)
    return explainer.shapley(rows, players, int(np.clip(_CELLS // cells, 1, 16)))


def _reasons(explainer: Explainer, sketch: Tensor, about: pd.DataFrame) -> pd.DataFrame:
    """Indexed by row number. A feature that a row lacks is no reason, whatever was imputed."""
    cells = torch.from_numpy(to_matrix(explainer.frame, explainer.model.pipeline.ratios))
    measured = torch.zeros(len(cells), len(explainer.features), dtype=torch.bool)
    measured[:, explainer.sources] = ~cells.isnan()
    sketch = sketch.masked_fill(~measured[:, explainer.used], -1)
    players = explainer.used[sketch.topk(min(_CANDIDATES, sketch.shape[1])).indices]
    chunks = torch.arange(len(players)).split(8192)
    values = torch.cat([_values(explainer, rows, players[rows]) for rows in chunks])
    sizes = values.abs().masked_fill(~measured.gather(1, players), -1)
    best = sizes.topk(min(_REASONS, values.shape[1]))
    rows, ranks = np.nonzero(best.values.numpy() >= 0)
    places = best.indices.numpy()[rows, ranks]
    table = about[["feature", "name"]].iloc[players.numpy()[rows, places]].set_axis(rows)
    table.insert(0, "rank", ranks + 1)
    return table.assign(attribution=values.numpy()[rows, places])

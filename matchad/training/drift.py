"""Whether the unlabelled subjects differ from the labelled ones."""

import numpy as np
import torch
from scipy.stats import mannwhitneyu

from matchad.cohort.stages import UNLABELLED
from matchad.errors import listing
from matchad.features.derive import matrix_columns
from matchad.nn.linear import squared_correlation
from matchad.nn.ridge import fit_ridge
from matchad.training.datamodule import CohortDataModule
from matchad.training.randomness import numpy_stream

_FEWEST, _MOST = 10, 500
_CLEAR = 0.7


def drift_notes(data: CohortDataModule) -> list[str]:
    """A sentence if a linear model tells the two apart clearly, on subjects that it left out."""
    rows = numpy_stream(data.settings.seed, "drift").permutation(len(data.labels))
    rows = rows[np.sort(np.unique(data.cohort.meta.subjects[rows], return_index=True)[1])]
    given = data.labels[rows] != UNLABELLED
    labelled, others = rows[given][:_MOST], rows[~given][:_MOST]
    if min(len(labelled), len(others)) < _FEWEST:
        return []
    x = data.prepared.x[np.r_[labelled, others]].cpu()
    side = (torch.arange(len(x)) < len(labelled)).to(x)[:, None]
    strength = squared_correlation(x, side)
    scores = fit_ridge(x - x.mean(0), side)[1][:, 0].numpy()
    test = mannwhitneyu(*np.split(scores, [len(labelled)]), alternative="greater")
    area = test.statistic / (len(labelled) * len(others))
    if area < _CLEAR or test.pvalue > 1e-4:
        return []
    names, columns = matrix_columns(data.cohort.features.frame, data.pipeline.ratios)
    leading = [i for i in strength.argsort(descending=True)[:3] if strength[i] > strength.max() / 2]
    return [
        f"The unlabelled subjects differ from the labelled ones (AUROC {area:.2f}), most in "
        f"{listing(dict.fromkeys(names[columns[i]] for i in leading))}. The held-out scores and "
        "the calibration may not carry over to them."
    ]

"""Cohen's kappa for scikit-learn's model selection, where some rows have no label."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import cohen_kappa_score, make_scorer

from matchad.cohort.stages import UNLABELLED, read_stages


def labelled_kappa(y_true: ArrayLike, y_pred: ArrayLike) -> float:
    """Cohen's kappa on the rows that have a label, or NaN if none has."""
    stages, truth = read_stages(pd.Series(np.asarray(y_true, dtype=object).ravel(), name="y"))
    answers = stages.encode(pd.Series(np.asarray(y_pred, dtype=object)), unknown=len(stages))
    rows = truth != UNLABELLED
    return float(cohen_kappa_score(truth[rows], answers[rows])) if rows.any() else np.nan


kappa_scorer = make_scorer(labelled_kappa)
"""For ``scoring=``. scikit-learn's own would count -1 as a class."""

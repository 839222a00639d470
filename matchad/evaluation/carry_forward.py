"""The baseline for repeat visits: a person stays as they were last diagnosed."""

import numpy as np

from matchad.cohort.meta import Visits
from matchad.inference.visits import history_of, typical_gap
from matchad.nn.visit_graph import N_DIAGNOSES, NONE, visit_graph


def carried_stages(visits: Visits, labels: np.ndarray) -> np.ndarray:
    """Each row's last earlier diagnosis, or else its next, or else -1. It is never its own."""
    ends = visit_graph(history_of(visits, labels, typical_gap(visits))).diagnoses.numpy()
    before, after = ends[:, N_DIAGNOSES - 1], ends[:, N_DIAGNOSES]
    return np.asarray(np.append(labels, NONE)[np.where(before == NONE, after, before)])

"""A test of transport: does a plan send people where they really went?"""

import numpy as np
from torch import Tensor

from matchad.analysis.plans import Coupling, destinations
from matchad.scoring.bootstrap import Bootstrap, interval
from matchad.settings import MIN_SUBJECTS

COLUMNS = ["followed", "plan_cosine", "mean_shift_cosine", "plan_gain_low", "plan_gain_high"]
_MAX_PAIRS = 2000


@np.errstate(invalid="ignore", divide="ignore")
def match_real_change(
    coupling: Coupling,
    z: Tensor,
    values: np.ndarray,
    *,
    people: np.ndarray,
    stages: tuple[np.ndarray, np.ndarray],
    moves: tuple[np.ndarray, np.ndarray],
) -> dict[str, float]:
    """The mean cosine between people's real change and the plan's, and the same for the mean shift.

    ``stages`` are the rows that ``coupling`` has as sources and as targets. ``moves`` are the rows
    of people just before and after they passed from one to the other. ``values`` [n, d] are
    measured features. A person's own rows are left out of the targets and of both means.
    """
    before, after = (rows[:: 1 + len(rows) // _MAX_PAIRS] for rows in moves)
    whose = people[before]
    sources, targets = stages
    is_other = [whose[:, None] != people[rows] for rows in stages]
    start, end = (
        marks @ np.nan_to_num(values[rows]) / (marks @ np.isfinite(values[rows]).astype(float))
        for marks, rows in zip(is_other, stages, strict=True)
    )
    sent = destinations(coupling, z[before], z[targets], values[targets], allowed=is_other[1])
    measured = np.ma.masked_invalid(values[np.r_[sources, targets]])
    spread = measured.std(axis=0).filled(np.nan)
    real, *guesses = (
        change / spread
        for change in (values[after] - values[before], sent - values[before], end - start)
    )
    is_known = np.isfinite(real + guesses[0] + guesses[1])
    real, *guesses = (np.where(is_known, change, 0) for change in (real, *guesses))
    cosines = np.stack(
        [(real * g).sum(1) / np.sqrt((real**2).sum(1) * (g**2).sum(1)) for g in guesses], axis=1
    )
    is_usable = np.isfinite(cosines).all(axis=1)
    whose = whose[is_usable]
    n_followed = len(np.unique(whose))
    if n_followed < MIN_SUBJECTS:
        return {"followed": n_followed}
    bootstrap = Bootstrap(whose, np.random.default_rng(0))
    sums = bootstrap.sums(whose, np.c_[cosines[is_usable], np.ones(len(whose))])
    plan, shift = (sums[:, :2] / sums[:, 2:]).T
    return dict(zip(COLUMNS, (n_followed, plan[0], shift[0], *interval(plan - shift)), strict=True))

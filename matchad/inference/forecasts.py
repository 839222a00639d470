"""Forecasts for new people from a saved model, as a table."""

from functools import partial

import numpy as np
import pandas as pd
import torch

from matchad.cohort.meta import Visits
from matchad.errors import InputError
from matchad.forecast.forecaster import Forecaster
from matchad.forecast.summaries import summarise
from matchad.inference.model import Model
from matchad.inference.visits import VisitModel, history_of
from matchad.nn.visit_graph import NONE, History, visit_graph
from matchad.nn.visits import VisitPropagation, condition

BEYOND = "beyond_follow_up"
_MAX_YEARS = 100


def forecaster_of(model: Model) -> Forecaster:
    """The model's forecaster, or an error that says why it has none."""
    if model.forecaster is None:
        raise InputError(f"This model cannot forecast. {model.no_forecast}")
    return model.forecaster


def forecast(
    model: Model,
    table: pd.DataFrame,
    *,
    visits: Visits,
    labels: np.ndarray,
    years: np.ndarray,
    check_units: bool = True,
) -> pd.DataFrame:
    """A row for each person and horizon, from each person's last visit in ``table``.

    ``years`` is [n_people, n_horizons], or has one row for all. People come in the order of their
    numbers in ``visits``, and the table is indexed by the position of their last visit.
    """
    forecaster = forecaster_of(model)
    assert model.visits is not None and model.visits.typical_gap is not None
    if not ((years >= 0) & (years <= _MAX_YEARS)).all():
        raise InputError(f"A forecast's years lie between 0 and {_MAX_YEARS}.")
    if visits.years is None and visits.order.any():
        raise InputError(
            "A forecast from several visits takes their times. Name their column with --time (in "
            "Python, pass times)."
        )
    history = history_of(visits, labels, model.visits.typical_gap)
    rows = history.by_time
    last = rows[np.diff(history.people[rows], append=-1) != 0]
    predictions, seen = model.observe(table, history, check_units=check_units)
    years = np.broadcast_to(years, (len(last), years.shape[1]))
    person = np.arange(len(last)).repeat(years.shape[1])
    known = summarise(seen, history, last).take(person)
    # Far beyond the follow-up, the curve over time has no data to hold it.
    gap = years.ravel().clip(0, 2 * forecaster.follow_up) / model.visits.typical_gap
    present = predictions.probabilities.numpy()[last][person]
    update = partial(_given_diagnosis, model.visits, seen.proba[last][person])
    proba, worse = forecaster(known, gap, present, update)
    flags = pd.Series(predictions.flag_texts()[last][person])
    is_beyond = years.ravel() > forecaster.follow_up
    return pd.DataFrame(
        {
            "years": years.ravel(),
            "last_diagnosis": model.stages.decode(known.stage),
            **{f"p_{name}": proba[:, i] for i, name in enumerate(model.stages.names)},
            "p_worse": worse,
            "flag": flags.mask(is_beyond, f"{BEYOND};" + flags).str.rstrip(";").to_numpy(),
        },
        index=last[person],
    )


@torch.no_grad()
def _given_diagnosis(
    visits: VisitModel, now: np.ndarray, later: np.ndarray, stage: np.ndarray, gap: np.ndarray
) -> np.ndarray:
    """The ``later`` probabilities, given the residual of a diagnosis under those of ``now``."""
    n = len(stage)
    history = History(
        people=np.tile(np.arange(n), 2),
        order=np.arange(2).repeat(n),
        time=np.r_[np.zeros(n), gap],
        labels=np.r_[stage, np.full(n, NONE)],
    )
    layer = VisitPropagation(1, later.shape[1], ordered=True)
    log_proba = torch.from_numpy(np.r_[now, later]).log()[None]
    informed = condition(layer.named(visits.weight.double()), log_proba, visit_graph(history))
    return informed[0, n:].softmax(-1).numpy()

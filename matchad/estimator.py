"""``MatchAD``, the scikit-learn estimator."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted

from matchad.cohort.arrays import (
    Rows,
    as_column,
    as_frame,
    cohort_of,
    has_names,
    new_visits,
    positional_names,
)
from matchad.cohort.meta import Visits
from matchad.cohort.stages import UNLABELLED, Label
from matchad.errors import InputError, listing
from matchad.inference.forecasts import forecast, forecaster_of
from matchad.inference.model import Model
from matchad.inference.model_file import load_model, save_model
from matchad.inference.predictions import Predictions
from matchad.settings import METHODS, FitSettings, validate

if TYPE_CHECKING:
    from matchad.analysis.analyse import Analysis
    from matchad.crossfit.results import FitResult


class MatchAD(ClassifierMixin, TransformerMixin, BaseEstimator):
    """Stage a cohort from the few subjects that have a diagnosis.

    Parameters
    ----------
    method
        ``"matchad"``; ``"paper"``, for MATCH-AD as printed; ``"dssl"``; or one of DSSL's baselines:
        ``"mixmatch"``, ``"fixmatch"``, ``"simple"``, ``"ccssl"``, ``"lassl"``, ``"supervised"``.
    stages
        The stages, mildest first. Numbers, ordered categoricals and the field's usual names order
        themselves. Other names are unordered classes.
    random_state
        Seed of the folds and the training.
    settings
        Overrides of the method's settings, such as ``{"alpha": 0.3}``. ``set_params`` and
        ``GridSearchCV`` reach one of them as ``settings__alpha``.
    accelerator
        ``"auto"`` takes a CUDA GPU where there is one; or ``"cpu"`` or ``"gpu"``.
    keep
        Columns to use although they look like a site, a subject, a serial number, the future or a
        recoded diagnosis.
    missing
        Codes that mean missing beside the usual ones, such as ``[-2, "mmse=0"]``. With ``"none"``,
        codes such as -4 and 999 are values.
    any_units
        Whether to accept new rows in which a column has other units, or has shifted as a whole.

    Attributes
    ----------
    classes_
        The stages, sorted. The columns of ``predict_proba`` follow it.
    stages_
        The stages, mildest first.
    transduction_
        The stage of each training row: out-of-fold where its label was given.
    label_distributions_
        The probabilities behind ``transduction_``, in the order of ``classes_``.
    predictions_
        The training rows' stages, probabilities, severities, flags and sets of stages, as a table.
    metrics_
        As ``metrics.json``: scores under ``"out_of_fold"``, ``"other_visits"`` and the like.
    notes_
        Sentences on what was left out or guessed.
    """

    __metadata_request__fit: ClassVar = {"groups": True}

    def __init__(
        self,
        method: str = "matchad",
        stages: Sequence[Label] | None = None,
        random_state: int | np.random.RandomState | None = 0,
        settings: Mapping[str, Any] | None = None,
        accelerator: str = "auto",
        *,
        keep: Sequence[str] = (),
        missing: Sequence[str | float] = (),
        any_units: bool = False,
    ) -> None:
        self.method = method
        self.stages = stages
        self.random_state = random_state
        self.settings = settings
        self.accelerator = accelerator
        self.keep = keep
        self.missing = missing
        self.any_units = any_units

    def fit(
        self,
        X: Rows,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> Self:
        """Train on all rows, and stage them.

        Parameters
        ----------
        X
            Features [n, d], with NaN where missing. A DataFrame may have text columns.
        y
            Each row's stage, and -1 or missing where it is unlabelled.
        groups
            Each row's subject. A subject's rows stay in one fold. Without it, subjects are found
            from a column that repeats as they do, or from near-identical rows.
        times
            Each row's time in years, or its date. Without it, a column with a usual name is used.
        sites
            Each row's site. A second fit then gives scores with whole sites held out.
        """
        self._fit(X, y, groups, times, sites)
        return self

    def analyse(
        self,
        X: Rows,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        sites: ArrayLike | None = None,
    ) -> "Analysis":
        """``fit``, and return what changes between the stages and why each row got its stage."""
        from matchad.analysis.analyse import analyse

        return analyse(self._fit(X, y, groups, times, sites))

    def _fit(
        self,
        X: Rows,
        y: ArrayLike,
        groups: ArrayLike | None,
        times: ArrayLike | None,
        sites: ArrayLike | None,
    ) -> "FitResult":
        # Imported here, so that loading a model and predicting do without Lightning.
        from matchad.training.datamodule import CohortDataModule
        from matchad.training.fit import fit, fit_by_site

        settings = self._fit_settings()
        cohort = cohort_of(
            X,
            y,
            groups=groups,
            stages=self.stages,
            times=times,
            sites=sites,
            keep=self.keep,
            missing=self.missing,
        )
        data = CohortDataModule(cohort, settings)
        result = fit(data).with_sites_held_out(fit_by_site(data))
        self._adopt(result.model)
        self.transduction_ = self.stages_[result.predictions.stage.numpy()]
        self.label_distributions_ = self._sorted(result.predictions)
        self.predictions_ = result.predictions.table().set_axis(cohort.features.frame.index)
        self.metrics_ = {name: asdict(scores) for name, scores in result.scores.items()}
        notes = [*cohort.account.in_order, *result.notes]
        self.notes_ = [note.sentence(python=True) for note in notes]
        return result

    def transform(self, X: Rows) -> np.ndarray:
        """The final model's embedding [n, e] of each row. It has seen the training labels."""
        table = self._checked(X)
        return self.model_.embed(table, check_units=not self.any_units).numpy()

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """The names of the columns of ``transform``."""
        check_is_fitted(self)
        width = self.model_.landmarks.embedding.shape[1]
        return np.array([f"matchad{i}" for i in range(width)], dtype=object)

    def predict(
        self,
        X: Rows,
        *,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> np.ndarray:
        """The stage of each new row. It maximises expected kappa, so may not be the likeliest.

        With ``groups``, a model of repeat visits also uses each person's other rows, their
        ``times``, and their diagnoses ``y``. A row's own diagnosis is never used for it.
        """
        stage = self._predict(X, False, y, groups, times).stage.numpy()
        return self.stages_[stage]

    def predict_proba(
        self,
        X: Rows,
        *,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> np.ndarray:
        """As ``predict``, but the probabilities, in the order of ``classes_``."""
        return self._sorted(self._predict(X, False, y, groups, times))

    def predict_table(
        self,
        X: Rows,
        any_units: bool = False,
        *,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """As ``predict``, but a table like ``predictions_``. ``any_units`` is the constructor's."""
        table = self._predict(X, any_units, y, groups, times).table()
        return table.set_axis(X.index) if isinstance(X, pd.DataFrame) else table

    def forecast(
        self,
        X: Rows,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
        years: float | ArrayLike,
    ) -> pd.DataFrame:
        """Each subject's stage some years after their last visit, if they are seen again.

        Parameters
        ----------
        X, y, groups, times
            The subjects' visits so far, as in ``fit``. Diagnoses are optional. Without ``groups``,
            each row is a subject.
        years
            The horizon, for all or for each subject.

        Returns
        -------
        DataFrame
            A row for each subject, in order of first appearance, with ``p_<stage>`` and
            ``p_worse``: the probability of a stage above the last diagnosis, or the present stage.
        """
        check_is_fitted(self)
        forecaster_of(self.model_)
        table = self._checked(X)
        visits, labels = self._visits(X, table, y, groups, times)
        horizons = np.asarray(years, dtype=float).reshape(-1, 1)
        if len(horizons) not in (1, n_people := visits.people.max() + 1):
            raise InputError(
                f"years should be one number, or one for each of {n_people:,} subjects."
            )
        result = forecast(
            self.model_,
            table,
            visits=visits,
            labels=labels,
            years=horizons,
            check_units=not self.any_units,
        )
        return result.set_axis(pd.Index(visits.subject_names[result.index], name="subject"))

    def explain(self, X: Rows, encoder: int | None = None) -> pd.DataFrame:
        """Each feature's Shapley value for each row; under DSSL, also for ``encoder`` 1 or 2."""
        from matchad.analysis.shapley import explain

        table = self._checked(X)
        return explain(self.model_, table, encoder, check_units=not self.any_units)

    def score(self, X: Rows, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Accuracy on the labelled rows. For the training rows, read ``metrics_`` instead."""
        stage = self._predict(X).stage.numpy()
        truth = self.model_.stages.encode(
            as_column(y, "y", X, len(stage)), unknown=len(self.stages_)
        )
        rows = truth != UNLABELLED
        if not (rows & (truth < len(self.stages_))).any():
            raise InputError(f"y has none of the stages {listing(self.stages_)} to score on.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[rows]
        return float(accuracy_score(truth[rows], stage[rows], sample_weight=weights))

    def save(self, path: str | Path) -> None:
        """Write the model, which ``matchad predict`` reads too. Warns if it must not be shared."""
        check_is_fitted(self)
        for note in self.model_.notes:
            warnings.warn(note.sentence(), stacklevel=2)
        save_model(self.model_, Path(path))

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a model that ``save`` or ``matchad train`` wrote."""
        model = load_model(Path(path))
        trained_with = model.hyper_parameters
        estimator = cls(
            method=trained_with["method"],
            stages=model.stages.names if model.stages.ordered else None,
            random_state=trained_with["seed"],
            settings=dict(trained_with["settings"]),
        )
        estimator._adopt(model)
        return estimator

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """The constructor's arguments and, if ``deep``, each setting as ``settings__name``."""
        params: dict[str, Any] = super().get_params(deep)
        if deep and isinstance(self.method, str) and self.method in METHODS:
            defaults = {n: f.default for n, f in METHODS[self.method].model_fields.items()}
            given = dict(self.settings) if isinstance(self.settings, Mapping) else {}
            params |= {f"settings__{name}": value for name, value in (defaults | given).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set arguments of the constructor, or single settings as ``settings__name``."""
        prefix = "settings__"
        single = {
            n.removeprefix(prefix): params.pop(n) for n in list(params) if n.startswith(prefix)
        }
        super().set_params(**params)
        if "settings" in params:  # as from get_params, which also lists the defaults
            current = self.get_params()
            single = {n: v for n, v in single.items() if current.get(prefix + n, self) is not v}
        if single:
            self.settings = {**(self.settings or {}), **single}
        return self

    def _fit_settings(self) -> FitSettings:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31 - 1)
        values = {"method": self.method, "seed": int(seed), "model": dict(self.settings or {})}
        return validate(FitSettings, values | {"trainer": {"accelerator": self.accelerator}})

    def _adopt(self, model: Model) -> None:
        self.model_ = model
        self.notes_ = [note.sentence() for note in model.notes]
        self.stages_: np.ndarray = np.array(model.stages.names)
        self.classes_ = np.sort(self.stages_)
        names = model.schema.feature_names_in
        self.n_features_in_ = len(names)
        if names != positional_names(len(names)):
            self.feature_names_in_ = np.array(names, dtype=object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_

    def _predict(
        self,
        X: Rows,
        any_units: bool = False,
        y: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Predictions:
        table = self._checked(X, any_units)
        history = None
        if groups is not None:
            history = self.model_.history(*self._visits(X, table, y, groups, times))
        elif y is not None or times is not None:
            raise InputError("y and times inform a person's other visits, so pass groups too.")
        return self.model_.predict(table, not (any_units or self.any_units), history)

    def _visits(
        self,
        X: Rows,
        table: pd.DataFrame,
        y: ArrayLike | None,
        groups: ArrayLike | None,
        times: ArrayLike | None,
    ) -> tuple[Visits, np.ndarray]:
        """New rows as visits, and their stages."""
        labels = np.full(len(table), UNLABELLED)
        if y is not None:
            labels = self.model_.stages.encode(as_column(y, "y", X, len(table)))
        if groups is None:
            return Visits.of_people(table.index.to_numpy()), labels
        return new_visits(X, table, groups, times, self.model_.reading), labels

    def _checked(self, X: Rows, any_units: bool = False) -> pd.DataFrame:
        """``X`` with the model's column names, after a look for columns that have shifted."""
        table = self._named(X)
        refuse = not (any_units or self.any_units)
        for note in self.model_.check_shifts(table, refuse=refuse, allow_constant=True):
            warnings.warn(note.sentence(python=True), stacklevel=4)
        return table

    def _named(self, X: Rows) -> pd.DataFrame:
        check_is_fitted(self)
        table = as_frame(X)
        if not (has_names(X) and hasattr(self, "feature_names_in_")):
            if table.shape[1] != self.n_features_in_:
                raise InputError(
                    f"X has {table.shape[1]} features, but MatchAD is expecting "
                    f"{self.n_features_in_} features as input."
                )
            table = table.set_axis(self.model_.schema.feature_names_in, axis="columns")
        return table

    def _sorted(self, predictions: Predictions) -> np.ndarray:
        return predictions.probabilities.numpy()[:, np.argsort(self.stages_)]

"""The classifiers that a researcher would otherwise pick, each set up to have a fair chance.

Kappa punishes a model that answers with the commonest stage, so each one either tunes its class
weights on the training labels or has its probabilities read by matchad's decision rule.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import torch
from scipy.special import softmax
from sklearn import ensemble, semi_supervised
from sklearn.base import BaseEstimator, clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import cohen_kappa_score, make_scorer
from sklearn.model_selection import GridSearchCV, ParameterGrid, PredefinedSplit, cross_val_score
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier

from matchad.cohort.stages import UNLABELLED
from matchad.crossfit.splits import subject_folds
from matchad.scoring.fitting import fit_decision

_MAX_TO_TUNE_ON = 5000


@dataclass(frozen=True)
class Baseline:
    """A scikit-learn classifier, and how to fit and read it."""

    estimator: BaseEstimator
    grid: dict[str, list[Any]] = field(default_factory=dict)
    """Settings to choose among, over three folds of the training labels."""
    kappa_rule: bool = False
    """Choose stages by matchad's decision rule, not by ``predict``."""
    unlabelled: bool = False
    """Fit on all rows, with -1 for the unlabelled ones."""
    inputs: Literal["features", "missingness", "site"] = "features"
    carries_forward: bool = False
    """Give a visit its person's last diagnosis, or else their next, wherever there is one."""
    is_path: bool = False
    """The grid runs from the strongest penalty to the weakest, and ends where the score falls."""

    @classmethod
    def of(cls, estimator: Any) -> "Baseline":
        """A classifier as it is. Those of ``sklearn.semi_supervised`` get the unlabelled rows."""
        if isinstance(estimator, Baseline):
            return estimator
        last = estimator[-1] if isinstance(estimator, Pipeline) else estimator
        return cls(estimator, unlabelled=type(last).__module__.startswith(semi_supervised.__name__))

    def stage(
        self,
        x: np.ndarray,
        labels: np.ndarray,
        *,
        subjects: np.ndarray,
        test: np.ndarray,
        n_stages: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fit on ``x``. Returns the stage and the probabilities of each row of ``test``."""
        rows = (labels != UNLABELLED) | self.unlabelled
        model = self._fitted(x[rows], labels[rows], subjects[rows], rng)
        counts = np.bincount(labels[labels != UNLABELLED], minlength=n_stages)
        p = np.zeros((len(test), n_stages))
        p[:, counts > 0] = _probabilities(model, test)
        p[~(p.sum(axis=1) > 0.5)] = counts / counts.sum()  # a graph model's unreached rows
        if not self.kappa_rule:
            return np.ravel(model.predict(test)).astype(int), p
        decision = fit_decision(torch.tensor(p), torch.tensor(counts), "kappa")
        return decision(torch.tensor(p)).numpy(), p

    def _fitted(
        self, x: np.ndarray, labels: np.ndarray, subjects: np.ndarray, rng: np.random.Generator
    ) -> Any:
        model = clone(self.estimator)
        seed = int(rng.integers(2**31 - 1))
        for name, value in model.get_params().items():
            if name.endswith("random_state") and value is None:
                model.set_params(**{name: seed})
            if name.endswith("n_neighbors"):
                model.set_params(**{name: min(value, max(1, len(x) // 3))})
        if self.grid:
            folds = subject_folds(labels, subjects, 3, rng)
            rows = np.sort(rng.permutation(len(x))[:_MAX_TO_TUNE_ON])
            y = labels[rows]
            folds = folds[rows]
            if all(len(set(y[folds != i])) > 1 < len(set(y[folds == i])) for i in range(3)):
                model.set_params(**self._best_settings(model, x[rows], y, folds))
        return model.fit(x, labels)

    def _best_settings(
        self, model: Any, x: np.ndarray, y: np.ndarray, folds: np.ndarray
    ) -> dict[str, Any]:
        aim = "neg_log_loss" if self.kappa_rule else make_scorer(cohen_kappa_score)
        validation = {"scoring": aim, "cv": PredefinedSplit(folds)}
        if not self.is_path:
            search = GridSearchCV(model, self.grid, refit=False, **validation)
            return dict(search.fit(x, y).best_params_)
        best: dict[str, Any] = {}
        best_score = -np.inf
        for settings in ParameterGrid(self.grid):
            score = cross_val_score(clone(model).set_params(**settings), x, y, **validation).mean()
            if not score > best_score:
                break
            best = settings
            best_score = score
        return best


def _probabilities(model: Any, x: np.ndarray) -> np.ndarray:
    """A model without probabilities gets the softmax of its margins, or else all or nothing."""
    if hasattr(model, "predict_proba"):
        return np.asarray(model.predict_proba(x))
    if hasattr(model, "decision_function"):
        return _softened(model.decision_function(x))
    return np.asarray(np.ravel(model.predict(x))[:, None] == model.classes_)


def _softened(margins: np.ndarray) -> np.ndarray:
    return np.asarray(softmax(margins if margins.ndim > 1 else np.outer(margins, [-1, 1]), axis=1))


class _SoftSVC(SVC):
    """Self-training needs only a ranking, and Platt scaling would cost six fits for one."""

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        return _softened(self.decision_function(X))


class _SelfTraining(semi_supervised.SelfTrainingClassifier):
    """Doubles the labels over three rounds. A fixed threshold would add nearly none, or all."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Any:
        self.set_params(criterion="k_best", k_best=1 + (y != UNLABELLED).sum() // 3, max_iter=3)
        return super().fit(X, y)


_WEIGHTS = {"class_weight": ["balanced", None]}
_FOREST = ensemble.RandomForestClassifier(200)
_SPARSE_GRAPH: dict[str, Any] = {"kernel": "knn", "n_neighbors": 15}
_SHARES = LogisticRegression(max_iter=500)

BASELINES = {
    "self_training_svm": Baseline(
        _SelfTraining(_SoftSVC(class_weight="balanced")), unlabelled=True
    ),
    "self_training_forest": Baseline(_SelfTraining(_FOREST), kappa_rule=True, unlabelled=True),
    "svm_rbf": Baseline(SVC(class_weight="balanced"), {"C": [1, 0.3, 3], **_WEIGHTS}),
    "svm_linear": Baseline(LinearSVC(C=0.01), {"C": [0.01, 0.001, 0.1], **_WEIGHTS}),
    "random_forest": Baseline(_FOREST, kappa_rule=True),
    "gradient_boosting": Baseline(
        ensemble.HistGradientBoostingClassifier(
            learning_rate=0.05,
            max_depth=3,
            min_samples_leaf=3,
            l2_regularization=1,
            max_features=0.3,
            max_bins=63,
            early_stopping=False,
        ),
        kappa_rule=True,
    ),
    "label_spreading": Baseline(
        semi_supervised.LabelSpreading(**_SPARSE_GRAPH, alpha=0.8), kappa_rule=True, unlabelled=True
    ),
    "label_propagation": Baseline(
        semi_supervised.LabelPropagation(**_SPARSE_GRAPH), kappa_rule=True, unlabelled=True
    ),
    "decision_tree": Baseline(
        DecisionTreeClassifier(max_depth=4), {"max_depth": [4, 2, 8], **_WEIGHTS}
    ),
    "logistic_regression": Baseline(
        LogisticRegression(C=0.3, max_iter=200, tol=1e-3),
        {"C": [0.003, 0.03, 0.3, 3]},
        is_path=True,
        kappa_rule=True,
    ),
    "knn": Baseline(KNeighborsClassifier(15, weights="distance"), kappa_rule=True),
    "naive_bayes": Baseline(GaussianNB(var_smoothing=0.01)),
    "shrinkage_lda": Baseline(LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")),
    "extra_trees": Baseline(ensemble.ExtraTreesClassifier(200, max_features=0.3), kappa_rule=True),
    "majority": Baseline(DummyClassifier()),
    "missingness": Baseline(_SHARES, kappa_rule=True, inputs="missingness"),
    "site": Baseline(_SHARES, kappa_rule=True, inputs="site"),
}
BASELINES["carry_forward"] = replace(BASELINES["logistic_regression"], carries_forward=True)

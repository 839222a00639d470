"""The report's methods, from the settings of the run."""

from importlib.metadata import version
from typing import TYPE_CHECKING

import numpy as np

from matchad.errors import counted, listing
from matchad.report.findings import SUGGESTED
from matchad.report.page import Section
from matchad.settings import EvaluateSettings
from matchad.settings.model import GraphSettings, SSLSettings

if TYPE_CHECKING:
    from matchad.analysis.analyse import Analysis
    from matchad.crossfit.markers import MarkerSummary
    from matchad.crossfit.results import FitResult

MEASURES = (
    "Agreement was measured by Cohen's kappa, with and without quadratic weights where stages are "
    "ordered; discrimination by sensitivity, specificity and the area under the ROC curve (AUROC); "
    "and calibration by curves, log loss and the Brier score. The 95% intervals come from "
    "resampling subjects, and leave out the chance in training. They are percentile intervals, "
    "except for sensitivity and specificity, which have Wilson's at the resampled variance."
)
_WEIGHTS = (
    "Some labelled subjects had been suggested by the model, and so are no random sample. In "
    "calibration, sets and out-of-fold scores, each labelled subject was weighted by the estimated "
    "density of such subjects in the cohort over that among the labelled."
)
_DECISIONS = {
    "kappa": "the stage that maximises expected kappa",
    "accuracy": "the likeliest stage",
    "balanced_accuracy": "the stage that maximises expected balanced accuracy",
}
_PROTOCOLS = {
    "graph": "subjects who stayed in training without their labels",
    "unseen": "subjects who were out of training",
    "sites": "whole sites, which were out of training",
    "visits": "single visits, whose subjects kept their other diagnoses",
}
_VISITS = (
    "Each visit's evidence was pooled with that of the person's neighbouring visits, and the "
    "residuals of their other diagnoses were propagated to it, with weights learned in each fold."
)
_CALIBRATIONS = {
    "full": "calibrated by a temperature and a bias for each stage, fitted out-of-fold",
    "temperature": "calibrated by a temperature, fitted out-of-fold",
    "none": "not calibrated",
}


def methods_section(result: "FitResult", analysis: "Analysis", *more: str) -> Section:
    """What was done and how it was scored, any ``more`` paragraphs, and then every setting."""
    values = result.settings.model.model_dump(mode="json")
    settings = f"Settings: {'; '.join(f'{k} {v}' for k, v in values.items())}."
    paragraphs = [_model(result), _scoring(result, analysis), *more]
    return Section("Methods", paragraphs, note=settings)


def _model(result: "FitResult") -> str:
    settings = result.settings
    model = settings.model
    assert isinstance(model, GraphSettings | SSLSettings)
    n_labelled = len(np.unique(result.cohort.meta.subjects[result.folds.is_labelled]))
    filling = f"missing values took the mean of about {model.impute_neighbors} similar subjects"
    scaling = (
        "Features were scaled by median and interquartile range and softly clipped, and "
        f"{filling}, refined by the cohort's covariance."
        if model.scaling == "soft"
        else f"First {filling}; then features were scaled by median and interquartile range."
    )
    adjusted = listing(name.replace("head", "head size") for name in settings.adjust)
    sentences = [
        f"Subjects were staged from {counted(len(result.cohort.blocks), 'feature')} and the labels "
        f"of {counted(n_labelled, 'subject')} with {software()}, by {model.title} "
        f"(seed {settings.seed}).",
        f"{scaling} These steps used all rows and no label.",
        f"The features were adjusted for {adjusted}, by ridge regression within stage on each "
        "fold's training labels." * bool(adjusted),
        _graph(model, result.markers, result.x.shape[1])
        if isinstance(model, GraphSettings)
        else _ssl(model),
        _VISITS * (result.visits is not None),
        f"Probabilities were {_CALIBRATIONS[model.calibration]}.",
        f"Each subject got {_DECISIONS[model.goal]}, and a conformal set of "
        f"stages for {100 * model.coverage:g}% coverage within each stage.",
    ]
    return " ".join(filter(None, sentences))


def _scoring(result: "FitResult", analysis: "Analysis") -> str:
    found = analysis.prevalence
    sentences = [
        f"Scores are out-of-fold over {result.folds.n_members - 1} folds, split by subject: a fold "
        "was staged by a model trained with its features and without its labels, and calibrated on "
        "the other folds.",
        "Masked labels were scored by the final model, which never saw them."
        * ("masked" in result.scores),
        "A second fit held out the labels of whole sites." * ("sites_held_out" in result.scores),
        _WEIGHTS * (result.folds.weights is not None),
        MEASURES,
        "Prevalence was estimated by prediction-powered inference (PPI++; Angelopoulos, Duchi and "
        "Zrnic, arXiv:2311.01453)." * (found.is_estimated and found.n_labelled < found.n_rows),
    ]
    return " ".join(filter(None, sentences))


def software() -> str:
    """The program's name and version, and the paper behind it."""
    return (
        f"matchad {version('matchad')}, which builds on MATCH-AD (Moayedikia and Fin, "
        "arXiv:2512.17276)"
    )


def evaluation_methods(settings: EvaluateSettings, draws: int, budgets: list[str]) -> str:
    """The paragraph on how methods were compared."""
    tested = "; or ".join(_PROTOCOLS[name] for name in settings.protocols or ["graph"])
    return (
        f"The comparison had {counted(draws, 'draw')} at most. In a draw, one of up to "
        f"{settings.folds} folds was the test set: {tested}. "
        "Every method learned from the same stratified sample of the other labels (budgets: "
        f"{listing(budgets, 20)}). AUROC is taken within draws, and other scores pool the "
        "draws. Baselines came from scikit-learn and chose any setting on their training labels. "
        "Differences in kappa have paired intervals, which are not corrected for their number. "
        "McNemar's exact test counted each subject once, with Holm's correction within a budget."
    ) + (
        " Only the replay of chosen diagnoses had other labels: it began with a random few, and "
        "then asked in rounds for those that the model suggested." * (SUGGESTED in settings.methods)
    )


def _graph(model: GraphSettings, markers: "MarkerSummary | None", n_features: int) -> str:
    steps = "at most " * bool(model.tolerance) + counted(model.rounds * model.steps, "joint step")
    if model.pretrain_epochs:
        steps = f"{counted(model.pretrain_epochs, 'epoch')} of pre-training and {steps}"
    embedding = (
        f"Autoencoders with layers of {listing(model.hidden)} units embedded the subjects, after "
        f"{steps} with a Sinkhorn transport weight of {model.transport_weight:g}."
    )
    n_inputs = model.n_inputs(n_features)
    parts = [
        "Features were weighted by their correlation with the stages." * model.feature_weights,
        "Unlabelled subjects were seeded by a linear model, a kernel model and a forest."
        * model.prior,
        _marker_prior(markers) if markers and len(markers.table) else "",
        embedding * bool(model.hidden),
        f"The embedding was of the {n_inputs:,} features with the largest weights."
        * (n_inputs < n_features),
        f"Labels were propagated over each subject's {model.k} nearest neighbours, with alpha "
        f"{model.alpha:g}.",
    ]
    return " ".join(filter(None, parts))


def _marker_prior(markers: "MarkerSummary") -> str:
    return (
        "That prior was pooled with a model of the published effects of "
        f"{counted(len(markers.table), 'marker')}, whose weight was set from the training labels "
        f"({markers.weight:.0%} in the final model)."
    )


def _ssl(model: SSLSettings) -> str:
    return (
        f"At most {model.items} items, those most correlated with the training labels, fed "
        f"networks with layers of {listing(model.hidden)} units. They took "
        f"{counted(model.rounds * model.steps, 'step')} of Adam, and a running average of their "
        "weights made the predictions."
    )

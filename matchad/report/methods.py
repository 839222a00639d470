"""The report's methods paragraph, from the settings of the run."""

from importlib.metadata import version

from matchad.errors import counted, listing
from matchad.settings import (
    TOWER_METHODS,
    EvaluateSettings,
    FitSettings,
    ModelSettings,
    in_effect,
    used_by,
)

_NAMES = {
    "matchad": "its default method",
    "paper": "MATCH-AD as printed",
    "dssl": "a reconstruction of DSSL",
    "mixmatch": "MixMatch, adapted to tables",
    "fixmatch": "FixMatch, adapted to tables",
    "simple": "SimPLE, adapted to tables",
    "ccssl": "CCSSL, adapted to tables",
    "lassl": "LaSSL, adapted to tables",
    "supervised": "a supervised network",
}
_DECISIONS = {
    "kappa": "the stage that maximises expected kappa",
    "accuracy": "the likeliest stage",
    "balanced_accuracy": "the stage that maximises expected balanced accuracy",
}
_PROTOCOLS = {
    "graph": "subjects who stayed in training without their labels",
    "unseen": "subjects who were out of training",
    "sites": "whole sites, which were out of training",
}
_CALIBRATIONS = {
    "full": "calibrated by a temperature and a bias for each stage, fitted out-of-fold",
    "temperature": "calibrated by a temperature, fitted out-of-fold",
    "none": "not calibrated",
}


def training_methods(settings: FitSettings, features: int, folds: int, labelled: int) -> list[str]:
    """What was done, and then every setting."""
    model = in_effect(settings.method, settings.model)
    filling = f"missing values took the mean of about {model.impute_neighbors} similar subjects"
    scaling = (
        "Features were scaled by median and interquartile range and softly clipped, and "
        f"{filling}, refined by the cohort's covariance."
        if model.scaling == "soft"
        else f"First {filling}; then features were scaled by median and interquartile range."
    )
    learning = _towers if settings.method in TOWER_METHODS else _graph
    sentences = [
        f"Subjects were staged from {counted(features, 'feature')} and the labels of "
        f"{counted(labelled, 'subject')} with matchad {version('matchad')}, by "
        f"{_NAMES[settings.method]} (seed {settings.seed}).",
        f"{scaling} These steps used all rows and no label.",
        learning(model),
        f"Probabilities were {_CALIBRATIONS[model.calibration]}.",
        f"Each subject got {_DECISIONS[model.goal]}, and a conformal set of "
        f"stages for {100 * model.coverage:g}% coverage within each stage.",
        f"Scores are out-of-fold over {folds} folds, split by subject: a fold was staged by a "
        "model trained with its features and without its labels, and calibrated on the other "
        "folds. Intervals are "
        "95% percentile intervals from resampling subjects, and leave out the chance in training.",
    ]
    values = used_by(settings.method, model.model_dump(mode="json"))
    return [" ".join(sentences), f"Settings: {'; '.join(f'{k} {v}' for k, v in values.items())}."]


def evaluation_methods(settings: EvaluateSettings, draws: int, budgets: list[str]) -> str:
    tested = "; or ".join(_PROTOCOLS[name] for name in settings.protocols or ["graph"])
    return (
        f"The comparison had {counted(draws, 'draw')} at most. In a draw, one of up to "
        f"{settings.folds} folds was the test set: {tested}. "
        "Every method learned from the same stratified sample of the other labels (budgets: "
        f"{listing(budgets, 20)}). AUROC is taken within draws, and other scores pool the "
        "draws. Baselines came from scikit-learn and chose any setting on their training labels. "
        "Differences in kappa have paired intervals, which are not corrected for their number. "
        "McNemar's exact test counted each subject once, with Holm's correction within a budget."
    )


def _graph(model: ModelSettings) -> str:
    steps = "at most " * bool(model.tolerance) + counted(model.rounds * model.steps, "joint step")
    if model.pretrain_epochs:
        steps = f"{counted(model.pretrain_epochs, 'epoch')} of pre-training and {steps}"
    embedding = (
        f"Autoencoders with layers of {listing(model.hidden)} units embedded the subjects, after "
        f"{steps} with a Sinkhorn transport weight of {model.transport_weight:g}."
    )
    parts = [
        "Features were weighted by their correlation with the stages." * model.feature_weights,
        "Unlabelled subjects were seeded by a linear model, a kernel model and a forest."
        * model.prior,
        embedding * bool(model.hidden),
        f"Labels were propagated over each subject's {model.k} nearest neighbours, with alpha "
        f"{model.alpha:g}.",
    ]
    return " ".join(filter(None, parts))


def _towers(model: ModelSettings) -> str:
    return (
        f"At most {model.items} items, those most correlated with the training labels, fed "
        f"networks with layers of {listing(model.hidden)} units. They took "
        f"{counted(model.rounds * model.steps, 'step')} of Adam, and a running average of their "
        "weights made the predictions."
    )

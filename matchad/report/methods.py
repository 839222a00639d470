"""The report's methods paragraph, from the settings of the run."""

from importlib.metadata import version

from matchad.errors import counted, listing
from matchad.settings import EvaluateSettings, FitSettings
from matchad.settings.model import GraphSettings, SSLSettings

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


def training_methods(
    settings: FitSettings, *, n_features: int, n_folds: int, n_labelled: int, has_visits: bool
) -> list[str]:
    """What was done, and then every setting."""
    model = settings.model
    filling = f"missing values took the mean of about {model.impute_neighbors} similar subjects"
    scaling = (
        "Features were scaled by median and interquartile range and softly clipped, and "
        f"{filling}, refined by the cohort's covariance."
        if model.scaling == "soft"
        else f"First {filling}; then features were scaled by median and interquartile range."
    )
    assert isinstance(model, GraphSettings | SSLSettings)
    sentences = [
        f"Subjects were staged from {counted(n_features, 'feature')} and the labels of "
        f"{counted(n_labelled, 'subject')} with matchad {version('matchad')}, by "
        f"{model.title} (seed {settings.seed}).",
        f"{scaling} These steps used all rows and no label.",
        _graph(model) if isinstance(model, GraphSettings) else _ssl(model),
        _VISITS * has_visits,
        f"Probabilities were {_CALIBRATIONS[model.calibration]}.",
        f"Each subject got {_DECISIONS[model.goal]}, and a conformal set of "
        f"stages for {100 * model.coverage:g}% coverage within each stage.",
        f"Scores are out-of-fold over {n_folds} folds, split by subject: a fold was staged by a "
        "model trained with its features and without its labels, and calibrated on the other "
        "folds. Intervals are "
        "95% percentile intervals from resampling subjects, and leave out the chance in training.",
    ]
    values = model.model_dump(mode="json")
    return [
        " ".join(filter(None, sentences)),
        f"Settings: {'; '.join(f'{k} {v}' for k, v in values.items())}.",
    ]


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
    )


def _graph(model: GraphSettings) -> str:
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


def _ssl(model: SSLSettings) -> str:
    return (
        f"At most {model.items} items, those most correlated with the training labels, fed "
        f"networks with layers of {listing(model.hidden)} units. They took "
        f"{counted(model.rounds * model.steps, 'step')} of Adam, and a running average of their "
        "weights made the predictions."
    )

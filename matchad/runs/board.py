"""A finished fit in TensorBoard. Nothing here is per subject."""

from pytorch_lightning.loggers import TensorBoardLogger

from matchad.crossfit.results import FitResult
from matchad.report.figures import confusion_figure, landmark_figure


def log_results(logger: TensorBoardLogger, result: FitResult) -> None:
    """The confusion matrices, the landmarks, and the hyperparameters with the scores they gave."""
    writer = logger.experiment
    model = result.model
    names = [str(name) for name in model.stages.names]
    for name, scores in result.scores.items():
        figure = confusion_figure(scores.confusion, names, name.replace("_", " ").capitalize())
        writer.add_figure(f"confusion/{name}", figure, close=False)
    if len(points := model.landmarks.embedding):
        stage = model.landmark_stages
        writer.add_figure("landmarks", landmark_figure(points.numpy(), stage, names), close=False)
    kappas = {
        f"final_kappa/{name}": s.kappa for name, s in result.scores.items() if s.kappa is not None
    }
    logger.log_hyperparams(dict(logger.hparams), kappas)
    logger.finalize("success")

"""The trained model: all that staging a new subject needs, and no subject's row or id."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from matchad.chunks import chunk_size
from matchad.cohort.schema import Features, Schema
from matchad.cohort.stages import Stages
from matchad.features.preprocessor import Preprocessed, Preprocessor
from matchad.features.supervised import SupervisedStep, apply_steps
from matchad.inference.classifiers import Classified, Classifier, Landmarks
from matchad.inference.predictions import Predictions, flag_rows
from matchad.scoring.postprocessor import Postprocessor
from matchad.settings import ReadSettings

_CHUNK_ROWS = 4096


@dataclass(frozen=True, kw_only=True)
class Model:
    """The final member of a fit, from a table's columns to calibrated stages.

    It runs on the CPU in double precision, so that no row's answer depends on its batch.
    """

    hyper_parameters: dict[str, Any]
    """The arguments of the LightningModule that was trained. Prediction reads none of them."""
    stages: Stages
    reading: ReadSettings
    """How the training files were read, so that new ones are read the same way."""
    schema: Schema
    preprocessor: Preprocessor
    supervised_steps: list[SupervisedStep]
    classifier: Classifier
    landmarks: Landmarks
    postprocessor: Postprocessor

    def predict(self, table: pd.DataFrame, check_units: bool = True) -> Predictions:
        """Stage the rows of ``table``, whose columns are matched by name."""
        features = self.schema.transform(table, check_units)
        proba = []
        reached = []
        is_outlier = []
        for rows in self._preprocessed(features):
            classified = self.classify(rows.x)
            proba.append(classified.proba.mean(0))
            reached.append(classified.reached.numpy())
            is_outlier.append(rows.is_outlier)
        flags = flag_rows(features, np.concatenate(is_outlier), np.concatenate(reached))
        return Predictions.of(self.postprocessor(torch.cat(proba)), self.stages, flags)

    def embed(self, table: pd.DataFrame, check_units: bool = True) -> Tensor:
        """The embedding [n, e] of the rows of ``table``."""
        features = self.schema.transform(table, check_units)
        return torch.cat([self.classify(rows.x).embedding for rows in self._preprocessed(features)])

    def probabilities(self, x: Tensor, encoder: int | None = None) -> Tensor:
        """Calibrated, for preprocessed rows ``x``. ``encoder`` picks one of DSSL's, from 0."""
        proba = self.classify(x).proba
        return self.postprocessor.calibration(proba.mean(0) if encoder is None else proba[encoder])

    def classify(self, x: Tensor) -> Classified:
        """The embedding and the uncalibrated probabilities of preprocessed rows ``x`` [n, d]."""
        inputs = apply_steps(self.supervised_steps, x[None])[0]
        parts = [self.classifier(rows, self.landmarks) for rows in inputs.split(_CHUNK_ROWS)]
        embedding, proba, reached = zip(*parts, strict=True)
        return Classified(torch.cat(embedding), torch.cat(proba, dim=1), torch.cat(reached))

    def used_columns(self, columns: Tensor) -> Tensor:
        """Those entries of ``columns`` [d] whose column of ``x`` the classifier reads."""
        for step in self.supervised_steps:
            columns = step.sources(columns)
        return columns

    def _preprocessed(self, features: Features) -> Iterator[Preprocessed]:
        size = chunk_size(features.frame.shape[1], torch.device("cpu"))
        for start in range(0, len(features.frame), size):
            yield self.preprocessor(features.frame.iloc[start : start + size])

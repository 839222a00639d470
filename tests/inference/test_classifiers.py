import numpy as np
import pytest
import torch

from matchad import MatchAD
from matchad.cohort.simulate.table import simulate_table
from matchad.inference.classifiers import Landmarks


def test_a_step_from_the_landmarks_by_hand():
    landmarks = Landmarks(
        embedding=torch.tensor([[1.0], [3.0], [9.0]]),
        probabilities=torch.tensor([[1.0, 0], [0, 1], [0, 1]]),
        reached=torch.tensor([[0.0], [1], [1]]),
    )
    y0 = torch.tensor([[0.5, 0.5]])
    f, reached = landmarks.propagate(torch.zeros(1, 1), y0, k=10, alpha=0.2)
    # The two nearest lie at 1 and 3, so the bandwidth is 2 and their weights are as e to 1.
    nearer = np.e / (np.e + 1)
    np.testing.assert_allclose(f[0], [0.4 + 0.2 * nearer, 0.6 - 0.2 * nearer], rtol=1e-6)
    assert not reached.item()


@pytest.mark.parametrize(("method", "agreement"), [("matchad", 0.95), ("paper", 0.65)])
def test_a_saved_model_stages_unlabelled_subjects_as_training_did(method, agreement):
    table = simulate_table(400, seed=0, labelled=0.4)
    x = table.drop(columns=["id", "label"])
    settings = {"pretrain_epochs": 10} if method == "paper" else {}
    model = MatchAD(method, settings=settings).fit(x, table["label"])
    model.save("model.ckpt")
    same = MatchAD.load("model.ckpt").predict(x) == model.transduction_
    assert same[table["label"] == ""].mean() >= agreement

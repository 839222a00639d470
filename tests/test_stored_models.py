import gzip
from pathlib import Path

import pandas as pd
import pytest

from matchad.inference.model_file import VERSION

MODELS = Path(__file__).with_name("models")


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("method", ["matchad", "paper", "dssl"])
def test_a_stored_model_gives_its_stored_predictions(cli, version, method):
    folder = MODELS / str(version)
    Path("model.ckpt").write_bytes(gzip.decompress((folder / f"{method}.ckpt.gz").read_bytes()))
    assert cli("predict", "model.ckpt", folder / "new.csv").code == 0
    stored = pd.read_csv(folder / f"{method}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("predictions.csv")[stored.columns], stored, atol=1e-6)

import gzip
from pathlib import Path

import pandas as pd
import pytest
import torch

from matchad import MatchAD
from matchad.inference.model_file import VERSION

MODELS = Path(__file__).parents[1] / "models"


@pytest.mark.parametrize("version", range(1, VERSION + 1))
@pytest.mark.parametrize("method", ["matchad", "paper", "dssl"])
def test_a_stored_model_gives_its_stored_predictions(cli, version, method):
    folder = MODELS / str(version)
    Path("model.ckpt").write_bytes(gzip.decompress((folder / f"{method}.ckpt.gz").read_bytes()))
    assert cli("predict", "model.ckpt", folder / "new.csv").code == 0
    stored = pd.read_csv(folder / f"{method}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("predictions.csv")[stored.columns], stored, atol=1e-6)


@pytest.mark.parametrize("version", range(2, VERSION + 1))
@pytest.mark.parametrize("command", ["predict", "forecast"])
def test_a_stored_model_of_visits_gives_its_stored_answers(cli, version, command):
    folder = MODELS / str(version)
    Path("model.ckpt").write_bytes(gzip.decompress((folder / "visits.ckpt.gz").read_bytes()))
    assert cli(command, "model.ckpt", folder / "new_visits.csv", "--out", "out.csv").code == 0
    stored = pd.read_csv(folder / f"visits_{command}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("out.csv")[stored.columns], stored, atol=1e-6)


@pytest.mark.parametrize("method", ["matchad", "paper", "dssl"])
def test_a_model_of_format_1_is_saved_again_whole_and_can_be_refitted(xy, method):
    folder = MODELS / "1"
    Path("old.ckpt").write_bytes(gzip.decompress((folder / f"{method}.ckpt.gz").read_bytes()))
    new = pd.read_csv(folder / "new.csv")
    old = MatchAD.load("old.ckpt")
    old.save("new.ckpt")
    pd.testing.assert_frame_equal(
        MatchAD.load("new.ckpt").predict_table(new), old.predict_table(new)
    )
    assert old.explain(new).abs().sum(axis=None) > 0
    assert len(old.set_params(settings__rounds=1).fit(*xy).transduction_) == 200


def key_paths(value, path=""):
    """The dotted path of every entry. Lists of steps go by kind, and users' names are cut off."""
    if path.endswith(
        ("state_dict", "categories", "value_ranges", "binary", "assays", "settings", "reading")
    ):
        return {path}
    if isinstance(value, dict):
        path += f"[{value['kind']}]" if "kind" in value else ""
        return set().union(*(key_paths(item, f"{path}.{key}") for key, item in value.items()))
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return set().union(*(key_paths(item, path) for item in value))
    return {path}


def test_the_files_keys_are_those_of_its_format(xy, followed):
    """A change here is a new format, and takes a migration."""
    found = set()
    for method in "matchad", "dssl":
        MatchAD(method, settings={"rounds": 1, "steps": 1}).fit(*xy).save("model.ckpt")
        found |= key_paths(torch.load("model.ckpt", weights_only=True))
    x, y, people, years = followed(30)
    MatchAD(settings={"rounds": 1, "steps": 1}).fit(x, y, people, times=years).save("model.ckpt")
    found |= key_paths(torch.load("model.ckpt", weights_only=True))
    assert sorted(found) == (MODELS / f"{VERSION}/keys.txt").read_text().split()


def test_a_config_of_format_1_repeats_its_run(cli, table):
    table.to_csv("t.csv", index=False)
    for method in "matchad", "paper", "dssl":
        config = MODELS / f"1/{method}.yaml"
        assert cli("train", "t.csv", "--config", config, "--no-report", full=True).code == 0

import numpy as np
import pytest

from matchad import InputError, MatchAD
from matchad.settings import METHODS, FitSettings
from matchad.settings.model import MatchADSettings, SSLSettings, methods_with

# A value that no method has by default.
OTHER_VALUES = {
    "impute_neighbors": 11,
    "impute_donors": 20,
    "coverage": 0.6,
    "folds": 3,
    "hidden": (8,),
    "rounds": 3,
    "steps": 4,
    "batch_size": 16,
    "learning_rate": 0.05,
    "weight_decay": 5.0,
    "corruption": 0.6,
    "k": 3,
    "alpha": 0.8,
    "pretrain_epochs": 2,
    "pretrain_batch_size": 20,
    "tolerance": 1.0,
    "entropy": 0.7,
    "cloud_size": 2,
    "items": 3,
    "noise": 1.0,
    "average": 0.0,
    "threshold": 0.999,
    "goal": "balanced_accuracy",
    "max_inputs": 5,
    "calibration": "none",
}
SHORT = {
    "folds": 2,
    "rounds": 2,
    "steps": 2,
    "pretrain_epochs": 1,
    "tolerance": 0,
    "threshold": 0.4,
}
# The methods in each family share the code that reads the family's settings.
CASES = [
    (method, name)
    for method, kind in METHODS.items()
    for name in kind.model_fields
    if method in ("matchad", "paper", "dssl") or name not in SSLSettings.model_fields
    if (method, name) != ("paper", "propagation_weight")  # as printed, that term is 0
]


@pytest.mark.parametrize(("method", "name"), CASES)
def test_every_setting_changes_the_result_of_each_method_that_takes_it(xy, method, name):
    groups = [row // 2 for row in range(200)] if name == "visit_edges" else None
    base = {key: value for key, value in SHORT.items() if method in methods_with(key)}
    if name == "max_inputs":
        base |= {"pretrain_epochs": 0}
    if method == "paper" and name in ("goal", "calibration"):
        base |= {"prior": True, "calibration": "full"}
    default = METHODS[method].model_fields[name].default
    if name == "scaling":
        value = "robust" if default == "soft" else "soft"
    else:
        value = OTHER_VALUES.get(name, not default if isinstance(default, bool) else 1e6)
    first, second = (
        MatchAD(method, settings=base | changed).fit(*xy, groups).predictions_
        for changed in ({}, {name: value})
    )
    assert not first.equals(second)


def test_typed_settings_override_the_methods_defaults_as_a_dictionary_does():
    typed = FitSettings(method="paper", model=MatchADSettings(k=10))
    assert typed == FitSettings(method="paper", model={"k": 10})
    assert (typed.model.k, typed.model.prior) == (10, False)


@pytest.mark.parametrize(
    ("method", "settings", "message"),
    [
        ("flexmatch", {}, "one of matchad, paper, dssl, mixmatch"),
        ("dssl", {"alpha": 0.9}, "dssl has no setting model.alpha. It belongs to matchad, paper"),
        ("paper", {"head_weight": 0}, "paper has no setting model.head_weight"),
        ("paper", {"batch_size": 256}, "paper has no setting model.batch_size"),
        ("paper", {"alpha": 1}, "model.alpha cannot be 1"),
    ],
)
def test_what_a_method_does_not_take_is_refused(method, settings, message):
    with pytest.raises(InputError, match=message):
        MatchAD(method, settings=settings).fit(np.eye(4), [0, 1, 0, 1])

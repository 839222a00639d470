"""Each older model format into the next. They work on plain values, before validation."""

from collections.abc import Callable
from typing import Any

import torch

from matchad.settings import METHODS
from matchad.settings.model import MatchADSettings

Content = dict[str, Any]


def _from_format_1(content: Content) -> Content:
    old = content["model"]
    settings = old["settings"]
    weights = old["weights"]
    names = old["stages"]["names"]
    if "towers" in weights:
        steps = [{"kind": "selection", "selected": weights["items"][None]}]
        classifier = _ssl_classifier_1(weights["towers"], len(weights["items"]))
    else:
        steps = [{"kind": "weights", "weights": weights["feature_weights"][None]}]
        prior = weights["prior"]
        classifier = {
            "kind": "graph",
            "state_dict": weights["encoder"],
            "widths": [len(weights["feature_weights"]), *settings["hidden"]],
            "prior": prior and _renamed(prior, trust="model_weights"),
        } | {name: settings[name] for name in ("batch_norm", "k", "alpha")}
    n_features = len(old["pipeline"]["after"]["gain"])
    if n_features > MatchADSettings().max_inputs:  # its encoder takes them all
        settings = settings | {"max_inputs": n_features}
    return {
        "hyper_parameters": {
            "method": old["method"],
            "settings": {
                name: value
                for name, value in settings.items()
                if name in METHODS[old["method"]].model_fields
            },
            "n_features": n_features,
            "n_members": 1,
            "stages": [str(name) for name in names],
            "ordered": old["stages"]["ordered"],
            "seed": 0,  # it was not stored
        },
        "model": {
            "stages": old["stages"],
            "reading": old["reading"],
            "schema": _renamed(old["schema"], offered="feature_names_in", spans="value_ranges")
            | {"missing_codes": {"usual": False}, "binary": {}},
            "preprocessor": _preprocessor_1(old["pipeline"]),
            "supervised_steps": steps,
            "classifier": classifier | {"n_stages": len(names)},
            "landmarks": old["landmarks"],
            "domain": None,
            "case_mix": None,
            "postprocessor": _postprocessor_1(old["rule"]),
            "visits": None,
            "forecaster": None,
            "no_forecast": "It is from matchad 0.1.0. Train it again, on repeat visits.",
            "shareable": False,
        },
    }


def _postprocessor_1(old: Content) -> Content:
    """Its sets had a threshold on each stage's probability."""
    floors = old["floors"].double()
    zeros = torch.zeros_like(floors)
    return {
        "class_prior": zeros.softmax(0),
        "discounts": False,
        "calibration": _renamed(old["calibration"], power="inverse_temperature"),
        "decision": _renamed(old["decision"], handicap="offset", gain="class_weight"),
        "conformal": {
            "prior_log_odds": zeros,
            "mean_evidence": zeros,
            "thresholds": floors.logit(1e-15) - 1e-9,
        },
        "ordered": old["ordered"],
    }


def _preprocessor_1(old: Content) -> Content:
    imputer = {
        "donors": old["donors"],
        "n_neighbors": old["neighbors"],
        "gaussian": old["gaussian"],
    }
    steps = [
        {"kind": "scale", **old["before"]},
        *([{"kind": "soft_clip", "limit": 3.0}] if old["clip"] else []),
        {"kind": "impute", **imputer},
        {"kind": "scale", **old["after"]},
        {"kind": "clip", "limit": 1e6},
    ]
    outliers = {"scaler": old["extent"], "threshold": old["farthest"]}
    return {"ratios": old["ratios"], "steps": steps, "outliers": outliers}


def _ssl_classifier_1(towers: Content, n_inputs: int) -> Content:
    """The projection head served training alone, and is dropped."""
    state = {k.removeprefix("each."): v for k, v in towers.items() if k.startswith("each.")}
    widths = []
    for encoder in sorted({name.partition(".")[0] for name in state}):
        layers = [
            v for k, v in state.items() if k.startswith(f"{encoder}.encoder.") and "bias" in k
        ]
        widths.append([n_inputs, *(bias.shape[-1] for bias in layers)])
    return {"kind": "ssl", "state_dict": state, "widths": widths}


def _renamed(values: Content, **names: str) -> Content:
    return {names.get(key, key): value for key, value in values.items()}


MIGRATIONS: dict[int, Callable[[Content], Content]] = {1: _from_format_1}
"""By the version that each reads."""

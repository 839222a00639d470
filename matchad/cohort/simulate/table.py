"""A simulated memory-clinic cohort, to try the tool without patient data. It models no study."""

from statistics import NormalDist

import numpy as np
import pandas as pd

STAGES = {"normal": 0.55, "mci": 0.27, "dementia": 0.18}

# A typical value, and the change in its logarithm per standard deviation of disease.
_VOLUMES = {
    "Hippocampus": (3700.0, -0.085),
    "Amygdala": (1450, -0.075),
    "Inf-Lat-Vent": (700, 0.11),
    "Lateral-Ventricle": (17000, 0.06),
    "Thalamus": (6700, -0.02),
    "Putamen": (4500, -0.01),
    "Caudate": (3400, 0.0),
    "Pallidum": (1800, 0.0),
}
_THICKNESSES = {
    "entorhinal": (3.3, -0.05),
    "middletemporal": (2.7, -0.03),
    "precuneus": (2.3, -0.02),
    "fusiform": (2.6, -0.02),
    "precentral": (2.4, 0.0),
    "pericalcarine": (1.6, 0.0),
}
_CSF = {"abeta42": (950, -0.25), "ptau": (24, 0.22), "tau": (260, 0.18)}
_SLOPES = _VOLUMES | _THICKNESSES | _CSF


def simulate_table(subjects: int, seed: int, labelled: float) -> pd.DataFrame:
    """MRI, CSF and demographics with gaps, and a noisy diagnosis for the ``labelled`` share.

    All seeds draw from one population, so a model trained on one stages another.
    """
    rng = np.random.default_rng(seed)
    ageing, head, cortex, disease = _people(subjects, rng)
    male = rng.random(subjects) < 0.45
    head = 0.07 * head + 0.09 * male

    def measure(
        typical: float, slope: float, shared: np.ndarray | float, noise: float
    ) -> np.ndarray:
        return typical * np.exp(slope * disease + shared + rng.normal(0, noise, subjects))

    stage = _stages(disease + rng.normal(0, 0.55, subjects))
    e4 = rng.binomial(2, 1 / (1 + np.exp(1.4 - 0.5 * disease)))
    columns = {
        "id": [f"sim{seed}-{i + 1:06d}" for i in range(subjects)],
        "label": np.where(rng.permutation(subjects) < round(labelled * subjects), stage, ""),
        "age": (73 + 8 * ageing).round(),
        "sex": np.where(male, "male", "female"),
        "education": rng.normal(15, 3, subjects).clip(6, 22).round(),
        "apoe": np.array(["e3/e3", "e3/e4", "e4/e4"])[e4],
        "BrainSegVol": measure(1.05e6, -0.015, head - 0.02 * ageing, 0.02).round(),
    }
    for side, hemisphere in [("Left", "lh"), ("Right", "rh")]:
        for name, (typical, slope) in _VOLUMES.items():
            columns[f"{side}-{name}"] = measure(typical, slope, head, 0.13).round(1)
        for name, (typical, slope) in _THICKNESSES.items():
            thickness = measure(typical, slope, 0.03 * cortex - 0.015 * ageing, 0.07)
            columns[f"{hemisphere}_{name}_thickness"] = thickness.round(3)
    has_csf = rng.random(subjects) < 0.4
    for name, (typical, slope) in _CSF.items():
        columns[name] = np.where(has_csf, measure(typical, slope, 0.0, 0.3).round(1), np.nan)
    return pd.DataFrame(columns)


def simulate_visits(subjects: int, seed: int, labelled: float) -> pd.DataFrame:
    """The same measures at one to six visits about a year apart, where the ill decline faster.

    About the ``labelled`` share of visits has a diagnosis. Some people have several, and some none.
    """
    first = simulate_table(subjects, seed, labelled=0).rename(columns={"id": "subject"})
    disease = _people(subjects, np.random.default_rng(seed))[3]
    rng = np.random.default_rng([seed, 1])
    person = np.arange(subjects).repeat(rng.integers(1, 7, subjects))
    n = len(person)
    number = np.arange(n) - np.searchsorted(person, person)
    years = number + (number > 0) * rng.uniform(-0.15, 0.15, n)
    rate = np.exp(-2.2 + 0.5 * disease.clip(-2, 1.5) + rng.normal(0, 0.5, subjects))
    decline = rate[person] * years

    table = first.iloc[person].reset_index(drop=True)
    for name in table.columns.drop(["subject", "label", "age", "sex", "education", "apoe"]):
        slope = next((s for part, (_, s) in _SLOPES.items() if part in name), -0.015)
        moved = table[name] * np.exp(slope * decline + rng.normal(0, 0.02, n))
        table[name] = moved.round(3 if "thickness" in name else 1)
    table[list(_CSF)] = table[list(_CSF)].where(pd.Series(number % 2 == 0), axis=0)
    table["age"] = (table["age"] + years).round(1)

    # Most of a clinician's error about a person lasts.
    clinical = disease[person] + decline + rng.normal(0, 0.45, subjects)[person]
    stage = _stages(clinical + rng.normal(0, 0.3, n))
    share = labelled**0.5
    is_labelled = (rng.random(subjects) < share)[person] & (rng.random(n) < share)
    table["label"] = np.where(is_labelled, stage, "")
    days = rng.integers(0, 3000, subjects)[person] + (365.25 * years).round()
    dates = pd.Timestamp("2012-01-01") + pd.to_timedelta(days, "D")
    table.insert(1, "visit", number + 1)
    table.insert(2, "visit_date", dates.strftime("%Y-%m-%d"))
    return table


def _people(subjects: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
    """Each subject's ageing, head size, cortex and disease, as standard normal values."""
    ageing, head, cortex, disease = rng.normal(size=(4, subjects))
    return ageing, head, cortex, 0.35 * ageing + 0.94 * disease


def _stages(clinical: np.ndarray) -> np.ndarray:
    cuts = [NormalDist().inv_cdf(share) for share in np.cumsum(list(STAGES.values()))[:-1]]
    return np.array(list(STAGES))[np.searchsorted(cuts, clinical / np.hypot(1, 0.55))]

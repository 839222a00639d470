"""The rows of one ADNI table, with its own codes, quality flags and derived columns."""

from collections.abc import Callable
from dataclasses import dataclass

import pandas as pd

from matchad.cohort.readers.adni_tables import DIAGNOSES, LABELLED, assay_of
from matchad.cohort.readers.dates import assemble_dates, read_dates
from matchad.cohort.readers.dictionary import Entry, Header, items
from matchad.cohort.readers.sheet import Sheet
from matchad.cohort.readers.study import Study, stage_names
from matchad.cohort.values import CellError, as_numbers, normalise_values
from matchad.notes import Account

_KEYS = ["RID", "PTID", "VISCODE2", "VISCODE", "EXAMDATE", "VISDATE", "DRAWDTE"]
_EXTRAS = {
    "merge": ["DX", "SITE", "EXAMDATE_bl", "Years_bl"],
    "diagnosis": [*DIAGNOSES, "SITEID", "PHASE", "COLPROT"],
    "demographics": ["PTDOB", "PTDOBMM", "PTDOBYY"],
    "apoe": ["GENOTYPE", "APGEN1", "APGEN2"],
    "freesurfer": ["OVERALLQC", "STATUS", "IMAGETYPE"],
    "csf": ["BATCH", "COMMENT", "NOTE"],
}
_DERIVED = {"demographics": "AGE", "apoe": "APOE4"}
_HIPPOCAMPI = ["ST29SV", "ST88SV"]


@dataclass(frozen=True)
class _File:
    """What a table's own step may need beside its decoded rows."""

    sheet: Sheet
    text: pd.DataFrame
    found: list[Entry]
    account: Account


def is_wanted(study: Study, sheet: Sheet, kind: str) -> bool:
    """Whether the table has labels, or a column that the settings ask for."""
    named = Header(sheet.columns).find(*_named(study))
    return bool(kind in LABELLED or named or _derived(study, kind) or study.offered(sheet, kind))


def _named(study: Study) -> list[str]:
    return [name for name in (study.settings.label, study.settings.site) if name]


def _derived(study: Study, kind: str) -> list[Entry]:
    return [e for e in study.entries if e.name == _DERIVED.get(kind) and study.wants(e)]


def read_table(study: Study, sheet: Sheet, kind: str) -> pd.DataFrame:
    """The table's features, with ``person``, ``code``, ``date`` and the ``enrolled_at`` site."""
    found = study.offered(sheet, kind)
    flags = [flag for entry in found for flag in items(entry.qc)]
    rows, text = study.read(sheet, found, [*_KEYS, *_EXTRAS.get(kind, []), *flags, *_named(study)])
    study.chosen |= {entry.name: entry for entry in _derived(study, kind)}
    rows = rows.assign(
        person=_subjects(text),
        code=_first(text, "VISCODE2", "VISCODE").str.lower(),
        date=read_dates(_first(text, "EXAMDATE", "VISDATE", "DRAWDTE")),
        enrolled_at=_first(text, "PTID").str.extract(r"^0*(\d+)_[sS]_")[0],
    )
    if kind in LABELLED:
        rows = _with_diagnosis(rows, text)
    for role in ("label", "site"):
        name = getattr(study.settings, role) or ""
        if name in text and name.upper() not in DIAGNOSES:
            rows[f"own_{role}"] = _first(text, name)
    if kind in _STEPS:
        rows = _STEPS[kind](rows, _File(sheet, text, list(found), study.account))
    return rows


def _first(text: pd.DataFrame, *names: str) -> pd.Series:
    """Each row's first value among those of the named columns that exist."""
    value = pd.Series(None, text.index, "str", names[0])
    for name in names:
        if name in text:
            value = value.fillna(
                text[name].mask(normalise_values(text[name]).isna() | text[name].isin(["-4", "-1"]))
            )
    return value


def _subjects(text: pd.DataFrame) -> pd.Series:
    """RID, which is also the end of a PTID such as ``002_S_0413``."""
    written = _first(text, "RID", "PTID")
    subjects = written.str.extract(r"^(?:\d+_S_)?0*(\d+)(?:\.0)?$")[0]
    if subjects.hasnans:
        raise CellError(
            written.fillna(""), subjects.isna().to_numpy(), "which is no participant's number."
        )
    return subjects


def _with_diagnosis(rows: pd.DataFrame, text: pd.DataFrame) -> pd.DataFrame:
    """``DX_bl`` is the screening group, so it never fills a blank."""
    for name, codes in DIAGNOSES.items():
        if name in text:
            stages = stage_names(text[name], codes, ["-4", "-1"])
            rows["label"] = rows["label"].fillna(stages) if "label" in rows else stages
    # SITE is the start of the PTID. SITEID is numbered afresh in each phase but ADNI2.
    enrolled_at = rows["enrolled_at"].fillna(normalise_values(_first(text, "SITE")))
    phase = _first(text, "PHASE", "COLPROT").str.upper().replace("ADNIGO", "ADNI2")
    site_id = phase.fillna("SITEID") + "-" + normalise_values(_first(text, "SITEID"))
    return rows.assign(enrolled_at=enrolled_at, site_id=site_id)


def _merge(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    """AGE is the baseline age on every row. Its CSF values come from the Elecsys assay."""
    if "AGE" in rows:
        start = read_dates(_first(file.text, "EXAMDATE_bl"))
        years = (rows["date"] - start).dt.days / 365.25
        years = years.fillna(as_numbers(_first(file.text, "Years_bl").to_frame())["Years_bl"])
        months = rows["code"].str.extract(r"^m(\d+)$")[0].astype(float)
        rows["AGE"] = (rows["AGE"] + years.fillna(months / 12).fillna(0)).round(2)
    return _with_assay(rows, file.found, "Elecsys")


def _csf(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    """Tables reuse ABETA, TAU and PTAU for assays on other scales, so each counts as its own."""
    for name in rows.columns.intersection(["ABETA42", "ABETA", "TAU", "PTAU"]):
        # Elecsys leaves a censored value blank, and comments "Tau<80".
        limit = (
            _first(file.text, "COMMENT", "NOTE")
            .str.extract(rf"(?i)\b{name.removesuffix('42')}(?:42)?\s*[<>]\s*(\d+)")[0]
            .astype(float)
        )
        file.account.count("censored_blank", (rows[name].isna() & limit.notna()).sum(), column=name)
        rows[name] = rows[name].fillna(limit)
    median = _first(file.text, "BATCH").str.upper() == "MEDIAN"
    if median.any():
        repeats = ~median & rows["person"].str.cat(rows["code"], " ").isin(
            rows["person"].str.cat(rows["code"], " ")[median]
        )
        file.account.count("csf_single_runs", repeats.sum())
        rows = rows[~repeats]
    return _with_assay(rows, file.found, "AlzBio3" if median.any() else assay_of(file.sheet))


def _with_assay(rows: pd.DataFrame, found: list[Entry], assay: str) -> pd.DataFrame:
    named = pd.Series(assay, rows.index, "str")
    return rows.assign(**{e.assay: named.where(rows[e.name].notna()) for e in found if e.assay})


def _demographics(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    born = _first(file.text, "PTDOB")
    year, known = (text.str.extract(r"(\d{4})")[0] for text in (born, _first(file.text, "PTDOBYY")))
    year = year.fillna(known).astype(float)
    if (short := year.isna() & born.notna()).any():
        raise CellError(born, short.to_numpy(), "without a four-digit year. Write it as MM/YYYY.")
    month = born.str.extract(r"^(?:\d{4}-)?(\d\d?)(?:[-/]|$)")[0]
    month = pd.to_numeric(month.fillna(_first(file.text, "PTDOBMM")), errors="coerce").fillna(7)
    rows["born"] = assemble_dates(year, month, month * 0)
    if "PTRACCAT" in rows:
        rows["PTRACCAT"] = rows["PTRACCAT"].str.replace(r".*\|.*", "More than one", regex=True)
    return rows


def _apoe(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    pair = _first(file.text, "GENOTYPE").fillna(
        normalise_values(_first(file.text, "APGEN1"))
        + "/"
        + normalise_values(_first(file.text, "APGEN2"))
    )
    if (wrong := pair.notna() & ~pair.str.fullmatch(r"[eEε]?[234] ?/ ?[eEε]?[234]")).any():
        raise CellError(
            pair,
            wrong.to_numpy(),
            "which is no genotype like 3/4. A spreadsheet may have made it a date.",
        )
    return rows.assign(APOE4=pair.str.count("4").astype(float))


def _freesurfer(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    """Drop failed scans and mask failed regions. ``flaws`` ranks the scans of one visit."""
    overall = _first(file.text, "OVERALLQC").str.lower()
    failed_flags = {
        flag: file.text[flag].str.lower() == "fail"
        for flag in file.text.columns
        if flag.endswith("QC")
    }
    masked = 0
    for entry in (entry for entry in file.found if entry.block == "mri"):
        failed = (overall == "hippocampus only") & (entry.name not in _HIPPOCAMPI)
        for flag in failed_flags.keys() & items(entry.qc):
            failed |= failed_flags[flag]
        masked += (failed & (overall != "fail") & rows[entry.name].notna()).sum()
        rows[entry.name] = rows[entry.name].mask(failed)
    unchecked = (_first(file.text, "STATUS").str.lower() == "partial") & (overall != "fail")
    file.account.count("failed_scans", (overall == "fail").sum())
    file.account.count("failed_regions", masked)
    file.account.count("unchecked_scans", unchecked.sum())
    accelerated = _first(file.text, "IMAGETYPE").str.lower().str.startswith("accel")
    flaws = 4 * unchecked + 2 * (overall != "pass") + accelerated
    return rows.copy().assign(flaws=flaws)[overall != "fail"]


def _npiq(rows: pd.DataFrame, file: _File) -> pd.DataFrame:
    """An absent symptom has no severity in the file. It scores 0."""
    for name in rows.filter(regex="SEV$").columns:
        if name.removesuffix("SEV") in rows:
            rows[name] = rows[name].mask(rows[name.removesuffix("SEV")] == 0, 0)
    return rows


_STEPS: dict[str, Callable[[pd.DataFrame, _File], pd.DataFrame]] = {
    "merge": _merge,
    "csf": _csf,
    "demographics": _demographics,
    "apoe": _apoe,
    "freesurfer": _freesurfer,
    "npiq": _npiq,
}

"""ADNIMERGE and ADNI's separate tables, joined by participant and visit."""

import re
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from matchad.cohort.meta import years_since_first
from matchad.cohort.names import require
from matchad.cohort.readers.adni_tables import KINDS, kind_of, read_table, table_name
from matchad.cohort.readers.dictionary import dictionary
from matchad.cohort.readers.sheet import Sheet
from matchad.cohort.readers.study import Study, one_of_each
from matchad.cohort.table import Table
from matchad.errors import InputError, listing
from matchad.settings import ReadSettings

_BASELINE = ["bl", "m0", "m00", "v03", "4_bl"]
_SCREENING = ["sc", "scmri", "v01", "v02", "4_sc"]
# Months since baseline; or, where a table lacks that code, a code that holds within one phase.
_LATER = r"m\d+|(?:4_)?init|4_m\d+|v\d\d|y\d+"
_BY_PERSON = ("demographics", "apoe")
_IN_VERSIONS = ("freesurfer", "csf")  # several tables of these kinds are not releases of one
_RANKS = ["all_missing", "flaws", "screening"]
_VISIT = ["person", "visit"]


def read_adni(sheets: Sequence[Sheet], settings: ReadSettings) -> Table:
    """One row per participant and visit, with screening counted as baseline."""
    kinds = {id(sheet): str(kind_of(sheet)) for sheet in sheets}
    one_of_each((_identity(sheet, kinds[id(sheet)]), sheet) for sheet in sheets)
    study = Study(dictionary("adni"), settings, covariates=("AGE", "PTGENDER"))
    study.check_options(sheets)
    for option in ("label", "site"):
        if named := getattr(settings, option):
            require(named, [column for sheet in sheets for column in sheet.columns], f"--{option}")

    order = [*list(KINDS)[1:], "merge"]
    files: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
    by_subject = {}
    for sheet in sorted(sheets, key=lambda s: (order.index(kinds[id(s)]), _age_of(s))):
        rows = read_table(study, sheet, kind := kinds[id(sheet)])
        if rows is None:
            study.account.note("skipped_block", file=sheet.name)
        elif kind in _BY_PERSON:
            by_subject[sheet.name] = rows.drop(columns=["code", "date"]).groupby("person").first()
        else:
            files[kind][sheet.name] = _with_visits(study, sheet, rows)
    visits = {name: rows for group in files.values() for name, rows in group.items()}
    if not any(len(rows) for rows in visits.values()):
        raise InputError(
            f"There is no visit to stage in {listing(sheet.path for sheet in sheets)}. Add DXSUM, "
            "ADNIMERGE or a table of measurements, with its VISCODE2 or VISCODE."
        )
    _refuse_unmatched_ids(visits | by_subject)
    rows = _join(
        study, {listing(group): pd.concat(group.values()).copy() for group in files.values()}
    )
    for table in by_subject.values():
        rows = _fill(
            rows, table.reindex(rows.index.get_level_values("person")).set_axis(rows.index)
        )
    if "born" in rows and "AGE" in study.chosen:
        age = ((rows["date"] - rows["born"]).dt.days / 365.25).round(2)
        rows = _fill(rows, age.where(age.between(18, 120)).to_frame("AGE"))

    rows = rows.reset_index()
    rows["month"] = rows["visit"].replace("bl", "m0").str.extract(r"^m(\d+)$")[0].astype(float)
    rows = rows.assign(number=rows["person"].astype(int)).sort_values(["number", "month", "date"])
    if settings.visits == "first":
        later = rows["person"].duplicated()
        study.account.count("later_visits", later.sum())
        rows = rows[~later]
    return study.table(_roles(rows), rows, settings.visits or "all")


def _identity(sheet: Sheet, kind: str) -> str:
    return table_name(sheet) if kind in _IN_VERSIONS else kind


def _age_of(sheet: Sheet) -> float:
    """Sorts newer FreeSurfer versions, and Elecsys, before the others of their kind."""
    name = table_name(sheet)
    version = re.match(r"UCSFFSX(\d)(\d?)", name)
    return -float(".".join(version.groups())) if version else -float("ELECSYS" in name)


def _with_visits(study: Study, sheet: Sheet, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows that have a visit and a value, indexed by person and visit."""
    code = rows["code"]
    account = study.account
    screening = code.isin(_SCREENING)
    visit = code.where(code.str.fullmatch(_LATER)).str.replace(r"^m(\d)$", r"m0\1", regex=True)
    rows = rows.assign(
        visit=visit.mask(screening | code.isin(_BASELINE), "bl"), screening=screening
    )
    aside = {
        str(c): n for c, n in code[rows["visit"].isna()].fillna("blank").value_counts().items()
    }
    account.count_by("visit_codes", aside, file=sheet.name)
    rows = rows.dropna(subset="visit")
    features = [name for name, entry in study.chosen.items() if study.is_feature(entry)]
    values = [name for name in rows if name in (*features, "label", "own_label")]
    rows["all_missing"] = rows[values].isna().all(axis=1)
    if "label" in rows:
        disputed = rows.groupby([*_VISIT, "screening"])["label"].transform("nunique") > 1
        account.count("contradictions", disputed.sum(), file=sheet.name)
        rows["label"] = rows["label"].mask(disputed)
    else:  # only a table of diagnoses vouches for a visit without a value
        account.count("no_value", rows["all_missing"].sum(), file=sheet.name)
        rows = rows[~rows["all_missing"]]
    return rows.drop(columns="code").set_index(_VISIT)


def _refuse_unmatched_ids(tables: dict[str, pd.DataFrame]) -> None:
    ids = {
        name: set(rows.index.get_level_values("person"))
        for name, rows in tables.items()
        if len(rows)
    }
    for name, ours in ids.items():
        others = set().union(*(theirs for other, theirs in ids.items() if other != name))
        if others and not ours & others:
            raise InputError(
                f"No RID of {name} (such as {min(ours)}) is in any of the other tables."
            )


def _best_first(rows: pd.DataFrame) -> pd.DataFrame:
    """Rows with a value first, then better scans, then baseline before screening."""
    return rows.sort_values([name for name in _RANKS if name in rows], kind="stable")


def _join(study: Study, tables: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """All visits, each with one row of each kind of table. A diagnosis dates its visit."""
    dating = sorted(tables.values(), key=lambda rows: "label" not in rows)
    rows = pd.concat(_best_first(table)[["date"]] for table in dating).groupby(_VISIT).first()
    window = study.settings.window
    account = study.account
    for names, table in tables.items():
        far = (table["date"] - rows["date"].reindex(table.index)).dt.days.abs() > window
        account.count("far_from_visit", far.sum(), files=names, window=window)
        table = _best_first(table[~far])
        spare = table.index.duplicated()
        account.count("second_rows", spare.sum(), files=names)
        # Sites are numbered differently from table to table, so the first table's are used.
        unused = [*_RANKS, *(["site"] if "site" in rows and rows["site"].notna().any() else [])]
        rows = _fill(rows, table[~spare].drop(columns=unused, errors="ignore").reindex(rows.index))
    return rows


def _fill(rows: pd.DataFrame, more: pd.DataFrame) -> pd.DataFrame:
    """``rows`` with the columns of ``more``, which only fill its gaps."""
    shared = rows.columns.intersection(more.columns)
    filled = {name: rows[name].fillna(more[name]) for name in shared}
    return pd.concat([rows.assign(**filled), more.drop(columns=shared)], axis="columns").copy()


def _roles(rows: pd.DataFrame) -> pd.DataFrame:
    roles = pd.DataFrame({"id": rows["person"] + "_" + rows["visit"], "subject": rows["person"]})
    roles["time"] = years_since_first(rows["date"], rows["person"])
    for role in ("label", "site"):
        for name in (role, f"own_{role}"):
            if name in rows:
                roles[role] = rows[name]
    if "site" in roles:
        site = roles.pop("site").groupby(rows["person"]).transform("first")
        return roles.assign(site=site) if site.notna().any() else roles
    return roles

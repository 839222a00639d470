"""What the NACC and ADNI readers share: the choice of columns, and the table that results."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from matchad.cohort.cells import CellError, keys
from matchad.cohort.names import bare, require
from matchad.cohort.readers.dictionary import Decoder, Entry, Header, items, leaks
from matchad.cohort.readers.sheet import Sheet
from matchad.cohort.table import Account, Table
from matchad.errors import InputError, counted, listing
from matchad.settings import DEFAULT_BLOCKS, OTHER, ReadSettings

_CAUTIONS = {
    "staging": "CDR and FAQ nearly restate the diagnosis, so scores with them say little.",
    "cognition": "The diagnosing clinician saw these tests: compare with a run without them.",
}


@dataclass
class Study:
    """Picks features from a study's files by its dictionary, never by pattern."""

    entries: list[Entry]
    settings: ReadSettings
    decoder: Decoder = field(default_factory=Decoder)
    account: Account = field(default_factory=Account)
    chosen: dict[str, Entry] = field(default_factory=dict)
    """The entries found so far, by name."""

    @property
    def blocks(self) -> tuple[str, ...]:
        return self.settings.features or DEFAULT_BLOCKS

    @cached_property
    def known(self) -> set[str]:
        """The bare names of the dictionary's columns, old and new."""
        return {
            bare(name) for entry in self.entries for name in (entry.name, *items(entry.aliases))
        }

    def check_options(self, sheets: Sequence[Sheet]) -> None:
        """Refuse options that name no column, and any attempt to keep a leak."""
        columns = [*(e.name for e in self.entries), *(c for sheet in sheets for c in sheet.columns)]
        for option in ("drop", "keep", "categorical"):
            for name in getattr(self.settings, option):
                require(name, columns, f"--{option}")
        if refused := [name for name in self.settings.keep if bare(name) in leaks()]:
            raise InputError(
                f"--keep cannot restore {listing(refused)}: it gives the diagnosis away."
            )

    def wants(self, entry: Entry, *spellings: str) -> bool:
        """Whether the entry is in a chosen block or kept, and is neither dropped nor the label."""
        names, settings = set(map(bare, [entry.name, *spellings])), self.settings
        if not names.isdisjoint(
            map(bare, [*settings.drop, settings.label or "", settings.site or ""])
        ):
            return False
        return entry.block in self.blocks or not names.isdisjoint(map(bare, settings.keep))

    def offered(self, sheet: Sheet, *tables: str) -> dict[Entry, list[str]]:
        """The wanted entries of these kinds of table that ``sheet`` has, with their columns."""
        kept = {bare(name) for name in self.settings.keep} - self.known
        entries = [e for e in self.entries if set(tables) & set(items(e.table))]
        entries += [Entry(name, "", OTHER, "text") for name in sheet.columns if bare(name) in kept]
        found = Header(sheet.columns).locate(entries)
        return {entry: columns for entry, columns in found.items() if self.wants(entry, *columns)}

    def read(
        self, sheet: Sheet, found: dict[Entry, list[str]], extras: Iterable[str]
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The ``found`` features decoded, and those of ``extras`` that exist, as text."""
        extra = Header(sheet.columns).find(*extras)
        used = {*extra.values(), *(column for columns in found.values() for column in columns)}
        cells = sheet.read(list(used))
        self.account.notes += [f"Read {sheet.name}: {counted(len(cells), 'row')}.", *sheet.notes]
        unused = [column for column in sheet.columns if column not in used]
        reasons = defaultdict(list)
        for column in unused:
            if bare(column) in leaks() or column.lower().endswith(("_bl", ".bl")):
                why = "as restating the diagnosis, the future or the baseline"
            elif bare(column) in self.known:
                why = "as outside the chosen blocks, or by --drop"
            else:
                why = "as not in the dictionary (--keep adds)"
            reasons[why].append(column)
        for why, columns in reasons.items():
            self.account.leave_out(why, columns)
        self.chosen |= {entry.name: entry for entry in found}
        text = {name: cells[column].str.strip() for name, column in extra.items()}
        return self.decoder(cells, found), pd.DataFrame(text, index=cells.index)

    def table(self, keys: pd.DataFrame, values: pd.DataFrame, visits: str) -> Table:
        """The finished table, with its features in the dictionary's order."""
        self.decoder.report(self.account)
        order = {entry.name: i for i, entry in enumerate(self.entries)}
        names = sorted(self.chosen, key=lambda name: order.get(name, len(order)))
        entries = [self.chosen[name] for name in names if name in values]
        assays = {entry.name: entry.assay for entry in entries if entry.assay in values}
        blocks = {entry.name: entry.block for entry in entries}
        self.account.notes += [
            text for block, text in _CAUTIONS.items() if block in blocks.values()
        ]
        categorical = [entry.name for entry in entries if entry.kind == "category"]
        resolved = {
            "features": self.blocks,
            "visits": visits,
            "categorical": (*self.settings.categorical, *categorical),
        }
        return Table(
            keys.reset_index(drop=True).astype("str").fillna(""),
            values[[*blocks, *assays.values()]].reset_index(drop=True),
            blocks,
            self.settings.model_copy(update=resolved),
            self.account,
            assays,
        )


def one_of_each(sheets: Iterable[tuple[str, Sheet]]) -> dict[str, Sheet]:
    """The sheets by the table that each is, of which there must be one release."""
    tables: dict[str, Sheet] = {}
    for name, sheet in sheets:
        if (first := tables.setdefault(name, sheet)) is not sheet:
            raise InputError(
                f"{first.path} and {sheet.path} are two releases of one table. Give only one."
            )
    return tables


def stage_names(codes: pd.Series, names: dict[str, str], unlabelled: Collection[str]) -> pd.Series:
    """A diagnosis column as stage names, NaN where unlabelled. ``NL to MCI`` is MCI."""
    spelled = keys(codes).str.replace(r"^.* to |^stable: ", "", regex=True)
    unknown = spelled.notna() & ~spelled.isin([*names, *unlabelled])
    if unknown.any():
        raise CellError(
            codes, unknown.to_numpy(), f"which is none of its codes ({listing(names, 12)})."
        )
    return spelled.map(names).astype("str")

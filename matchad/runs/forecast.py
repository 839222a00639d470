"""``matchad forecast`` as a function: each person's later stage, from their visits so far."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from matchad.cohort.meta import Role, Visits
from matchad.errors import counted
from matchad.notes import Note
from matchad.runs.predict import NewRows, Staged, check_output, is_earlier_output
from matchad.runs.tables import csv_writer
from matchad.settings import ForecastSettings

_FIRST_COLUMNS = b"subject,years,last_diagnosis,"


def forecast(
    model_path: Path, data: Sequence[Path], out: Path, settings: ForecastSettings
) -> Staged:
    """Write a row for each person in ``data`` and each horizon to ``out``."""
    check_output(
        out, is_ours=is_earlier_output(out, data, lambda line: line.startswith(_FIRST_COLUMNS))
    )
    new = NewRows(model_path, data, settings)
    from matchad.inference import forecasts

    forecaster = forecasts.forecaster_of(new.model)
    n_people = 0
    with csv_writer(out, 8) as append:
        for table, labels in new.pieces():
            names = table.meta.get(Role.SUBJECT, table.meta[Role.ID]).to_numpy()
            visits = table.visits or Visits.of_people(names)
            with table.locating():
                result = forecasts.forecast(
                    new.model,
                    table.frame,
                    visits=visits,
                    labels=labels,
                    years=np.array([settings.years]),
                    check_units=not settings.any_units,
                )
            result.insert(0, "subject", visits.subject_names[result.index])
            append(result)
            n_people += len(result) // len(settings.years)
    sentences = [
        f"Forecast {counted(n_people, 'subject')} from their last visit.",
        Note("seen_again").sentence(),
    ]
    if max(settings.years) > forecaster.follow_up:
        sentences.append(
            f"Rows flagged {forecasts.BEYOND}: training followed people for "
            f"{forecaster.follow_up:g} years, so later forecasts are extrapolated."
        )
    return Staged(new.account, sentences)

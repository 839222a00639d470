"""The error for bad input, and the phrases that its messages share."""

from collections.abc import Iterable
from difflib import get_close_matches


class InputError(ValueError):
    """A file, table or setting cannot be used. The message says which, and what to do."""


class RunError(Exception):
    """A command failed through no fault of its input. The message says what is saved."""


class WorkerLost(RunError):
    """The system ended a worker process. What was finished is kept."""


class Terminated(SystemExit):
    """SIGTERM stopped training."""

    code: int = 143


def listing(names: Iterable[object], most: int = 6) -> str:
    """Join names with commas, counting those past the first few."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most:,} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest


def counted(count: int, noun: str) -> str:
    """``1 row``, ``1,200 rows``."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: object, known: Iterable[object]) -> str:
    """A sentence that names the nearest of ``known``, with a leading space, or nothing."""
    folded = {str(other).casefold(): str(other) for other in known}
    nearest = get_close_matches(str(name).casefold(), folded, n=1, cutoff=0.5)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""

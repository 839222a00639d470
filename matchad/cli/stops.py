"""How a command ends early: by a signal, on a full disk, or in its report."""

import shlex
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matchad.errors import RunError, Terminated


@contextmanager
def terminating() -> Iterator[None]:
    """SIGTERM unwinds the stack as Ctrl-C does, so that no partial file stays behind."""

    def terminate(*_: object) -> None:
        raise Terminated

    before = signal.signal(signal.SIGTERM, terminate)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def resume_line(command: str, folder: Path, *options: str) -> str:
    line = shlex.join(["matchad", command, "--resume", str(folder), *options])
    return f"\nInterrupted. To continue: {line}"


@contextmanager
def resumable(farewell: str) -> Iterator[None]:
    """If the block is stopped from outside, say how to continue."""
    try:
        yield
    except (KeyboardInterrupt, Terminated, OSError):
        print(farewell, file=sys.stderr)
        raise


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Whatever fails in the block, say that the run's results are safe."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise RunError(
            f"The report failed ({type(error).__name__}: {error}). The predictions and scores "
            f"are complete, in {folder}."
        ) from error

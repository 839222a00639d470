"""How a command ends early: by a signal, without disk or memory, or in its report."""

import re
import shlex
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matchad.errors import RunError, Terminated, WorkerLost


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


def command_line(*words: object) -> str:
    """A command to print, quoted for this system's shell."""
    join = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    return join([str(word) for word in words])


def resume_line(command: str, folder: Path, *options: str) -> str:
    """What to say after an interruption."""
    line = command_line("matchad", command, "--resume", folder, *options)
    return f"\nInterrupted. To continue: {line}"


@contextmanager
def resumable(resume_hint: str) -> Iterator[None]:
    """If the block is stopped from outside, or a worker is lost, say how to continue."""
    try:
        yield
    except (KeyboardInterrupt, Terminated, OSError, WorkerLost):
        print(resume_hint, file=sys.stderr)
        raise


def out_of_memory(error: BaseException) -> str | None:
    """A sentence, if ``error`` says that the memory of the GPU or the host ran out."""
    # torch raises a plain RuntimeError for the host, and its libraries for the GPU.
    said = str(error) if isinstance(error, RuntimeError) else ""
    if re.search(r"CUDA.*out of memory|CU\w+_STATUS_ALLOC_FAILED", said):
        return "The GPU ran out of memory. Free it, or give --trainer.accelerator cpu."
    if isinstance(error, MemoryError) or "DefaultCPUAllocator" in said:
        return "The memory ran out. Use fewer rows or columns, or a machine that has more."
    return None


@contextmanager
def reporting(folder: Path) -> Iterator[None]:
    """Whatever fails in the block, say that the run's results are safe."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        reason = out_of_memory(error) or f"{type(error).__name__}: {error}"
        raise RunError(
            f"The report failed ({reason}). The predictions and scores are complete, in {folder}."
        ) from error

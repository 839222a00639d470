"""The ``matchad`` command as a process: its start, and its exit code."""

import gc
import io
import os
import sys
from typing import NoReturn

from matchad.cli.arguments import parse
from matchad.cli.commands import COMMANDS
from matchad.cli.stops import out_of_memory, terminating
from matchad.errors import InputError, RunError, Terminated


def run(argv: list[str] | None = None) -> NoReturn:
    """``main`` as a whole process."""
    # Looking for cycles among the libraries' many objects slows their import, and the exit.
    gc.set_threshold(100_000)
    # Huge pages for torch's large tensors, whose first touch otherwise outlasts their arithmetic.
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")
    code = main(argv)
    gc.freeze()
    sys.exit(code)


def main(argv: list[str] | None = None) -> int:
    """Run a command, and return its exit code as ``docs/commands.md`` lists them."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal may lack a column name's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        arguments = parse(sys.argv[1:] if argv is None else argv)
        with terminating():
            COMMANDS[arguments.pop("command")](**arguments)
    except InputError as error:
        print(f"matchad: {error}", file=sys.stderr)
        return 2
    except RunError as error:
        print(f"matchad: {error}", file=sys.stderr)
        return 1
    except BrokenPipeError:  # as under head; the flush at exit would complain again
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        print(f"matchad: {place}{error.strerror or error}.", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except Terminated as stop:
        return stop.code
    except (MemoryError, RuntimeError) as error:
        if not (reason := out_of_memory(error)):
            raise
        print(f"matchad: {reason}", file=sys.stderr)
        return 1
    return 0

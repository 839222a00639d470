"""``matchad train`` as one of several processes: which one it is, and how they all stop."""

import os
import re
import select
import signal
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Thread

from matchad.errors import InputError, RunError
from matchad.settings import TrainerSettings

# Where Lightning, torchrun and SLURM tell a process that it is not the first.
_RANKS = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")


def is_first(trainer: TrainerSettings) -> bool:
    """Whether this process prints and writes. It refuses a launch that could only hang."""
    env = os.environ
    wanted = trainer.processes
    if "TORCHELASTIC_RUN_ID" in env and int(env["WORLD_SIZE"]) != wanted:
        raise InputError(
            f"torchrun started {env['WORLD_SIZE']} processes, but trainer.devices times "
            f"trainer.num_nodes is {wanted}."
        )
    if trainer.num_nodes > 1 and str(wanted) not in map(env.get, ("WORLD_SIZE", "SLURM_NTASKS")):
        raise InputError(f"For several machines, start {wanted} processes with torchrun or srun.")
    if wanted > 1:  # torch warns of unused layers, and of peers that have gone
        env.setdefault("TORCH_CPP_LOG_LEVEL", "FATAL")
    return wanted == 1 or all(env.get(name, "0") == "0" for name in _RANKS)


@contextmanager
def exit_on_signal(resume_hint: str | None) -> Iterator[None]:
    """Exit at once on a signal. The first process says ``resume_hint``, and the others nothing.

    Python's own handlers would wait for a call to another process that may never return. Exiting
    loses nothing, since checkpoints are written whole.
    """
    receiver, sender = socket.socketpair()  # Windows cannot wait on a pipe
    sender.setblocking(False)
    signal.set_wakeup_fd(sender.detach())
    for number in signal.SIGINT, signal.SIGTERM:
        signal.signal(number, lambda *_: None)
    parent = os.getppid()

    def watch() -> None:
        while resume_hint or os.getppid() == parent:  # the others end with whatever started them
            if select.select([receiver], [], [], 0.2)[0]:
                number = receiver.recv(1)[0]
                if number in (signal.SIGINT, signal.SIGTERM):
                    print(
                        resume_hint or "", end="\n" * bool(resume_hint), file=sys.stderr, flush=True
                    )
                    os._exit(128 + number)
        os._exit(1)

    Thread(target=watch, daemon=True).start()
    try:
        yield
    except RuntimeError as error:
        if not re.search("gloo|nccl|socket|connection", str(error), re.IGNORECASE):
            raise
        if not resume_hint:
            os._exit(1)
        print(resume_hint, file=sys.stderr)
        reason = str(error).splitlines()[0]
        raise RunError(f"Another process ended, or could not be reached: {reason}") from None

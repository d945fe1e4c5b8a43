"""Times engines in turns, each in a process of its own. A figure is the best round's mean."""

import math
import multiprocessing
import os
import time
from collections.abc import Callable
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

from ..cases import Case, one_line
from . import engines
from .timing import OURS, keep_to_cores, round_mean

ROUNDS, ROUND_SECONDS = 60, 0.01


def load_checked(
    engine: str, library: Path, case: Case, inputs: list[np.ndarray], threads: int
) -> Callable[[], object]:
    """A call that runs the case's first step, whose results have been found right."""
    load = partial(engines.ours, library) if engine == OURS else engines.LOADERS[engine]
    step = case.steps[0]
    outputs, call = load(case, inputs, threads)
    for fetch, want in zip(step.fetches, case.arrays(step.fetches), strict=True):  # Converters reorder outputs.
        if all(case.mismatch(fetch, got, want) for got in outputs):
            raise ValueError("wrong result")
    return call


def serve(pipe: Connection, engine: str, library: Path, threads: int) -> None:
    """Runs one engine: a path loads that workload, and None times one round."""
    keep_to_cores(threads)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        if folder := pipe.recv():
            try:
                case = Case(folder.resolve())
                inputs = case.arrays(case.steps[0].feeds)  # The call borrows them.
                call = load_checked(engine, library, case, inputs, threads)
                pipe.send(None)
            except Exception as error:
                pipe.send(one_line(error, 160) or type(error).__name__)
            continue
        if threads > 1:
            time.sleep(0.05)  # The last engine's workers spin for a while after its round.
        pipe.send(round_mean(call, ROUND_SECONDS))


class Worker:
    def __init__(self, name: str, library: Path, threads: int) -> None:
        self.name = name
        self.settings = name, library, threads
        self.start()

    def start(self) -> None:
        self.pipe, other = multiprocessing.Pipe()
        self.process = multiprocessing.Process(target=serve, args=(other, *self.settings), daemon=True)
        self.process.start()
        other.close()

    def ask(self, message: Path | None) -> str | float | None:
        try:
            self.pipe.send(message)
            if self.pipe.poll(60):
                return self.pipe.recv()
        except (EOFError, OSError):
            pass
        self.process.kill()
        self.start()
        return "crashed or hung"


def measure(workers: list[Worker], folder: Path) -> tuple[dict[str, float], dict[str, str]]:
    """Microseconds a run for each engine that ran the workload, and the reason for each that did not."""
    failed = {worker.name: str(why) for worker in workers if (why := worker.ask(folder))}
    best = {worker.name: math.inf for worker in workers if worker.name not in failed}
    for number in range(ROUNDS):
        fastest_peer = min((t for name, t in best.items() if name != OURS), default=math.inf)
        for worker in workers:
            name = worker.name
            if name in failed or (number > 4 and name != OURS and best[name] > 4 * fastest_peer):
                continue  # A peer that far behind needs no more rounds.
            answer = worker.ask(None)
            if isinstance(answer, float):
                best[name] = min(best[name], answer)
            else:
                failed[name] = str(answer)
    return {name: t for name, t in best.items() if name not in failed}, failed

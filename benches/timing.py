"""Timing, and the tables that it is printed in."""

from __future__ import annotations

import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path


def timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def spawn(argv: Sequence[str], is_silent: bool = False) -> None:
    """A failure is often quicker than a success, so it ends the benchmark."""
    actions = [(os.POSIX_SPAWN_OPEN, 2, os.devnull, os.O_WRONLY, 0)] if is_silent else []
    if os.waitpid(os.posix_spawnp(argv[0], list(argv), os.environ, file_actions=actions), 0)[1] != 0:
        raise RuntimeError(f"{argv} failed")


def medians(contenders: Sequence[Callable[[], object]], rounds: int, pause: float = 0) -> list[float]:
    """In seconds. The order is shuffled in each round, so that a busy moment falls on all alike."""
    times: list[list[float]] = [[] for _ in contenders]
    shuffler = random.Random(0)
    for _ in range(rounds):
        for index in shuffler.sample(range(len(contenders)), len(contenders)):
            time.sleep(pause)
            times[index].append(timed(contenders[index]))
    return [statistics.median(each) for each in times]


def row(*cells: object) -> None:
    print(
        "| " + " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells) + " |",
        flush=True,
    )


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def megabytes(process: Path, field: str) -> float:
    return next(int(line.split()[1]) for line in (process / "status").open() if line.startswith(field)) / 1000

"""What recording and undo cost, beside a shadow git repository and Hermes's checkpoints."""

from __future__ import annotations

import functools
import importlib
import json
import os
import random
import shutil
import statistics
import sysconfig
import time
from collections.abc import Callable
from pathlib import Path

from contenders import Bench, quietly
from timing import heading, medians, megabytes, row, spawn, timed

SIZES = (1_000, 10_000, 100_000)
DELETED = 10_000


def furnish(project: Path, files: int) -> None:
    """Slices of Python's own source, 4.5 kB on average, ten to a folder and a thousand to a top folder."""
    source = b"".join(path.read_bytes() for path in sorted(Path(sysconfig.get_path("stdlib")).glob("*.py")))
    chooser = random.Random(files)
    for number in range(files):
        folder = project / f"part{number // 1000:03}" / str(number // 10)
        folder.mkdir(parents=True, exist_ok=True)
        start = chooser.randrange(len(source) - 9000)
        (folder / f"{number}.py").write_bytes(source[start : start + chooser.randrange(1, 9000)])
    os.sync()


class Trial:
    """One project, with a daemon that has seen no other."""

    def __init__(self, bench: Bench, files: int) -> None:
        self.bench, self.files, self.project = bench, files, bench.home / f"project{files}"
        self.shadow = bench.home / "shadow"
        self.edited = self.project / "part000/0/0.py"
        furnish(self.project, files)
        bench.reset()
        self.first_copy()

    def ours(self, *arguments: str) -> str:
        return quietly(self.bench.binary, "--project", str(self.project), *arguments)

    def command(self, backend: str, script: str) -> list[str]:
        return [self.bench.binary, "exec", "--project", str(self.project), "--backend", backend, "-c", script]

    def snapshot_with_git(self) -> None:
        git = ("git", "--git-dir", str(self.shadow), "--work-tree", str(self.project), "-c", "gc.auto=0")
        if not self.shadow.exists():
            quietly(*git, "init", "--quiet")
        quietly(*git, "add", "--all")
        quietly(*git, "write-tree")

    def snapshot_with_hermes(self) -> bool:
        """Whether it took one. It takes none where nothing has changed, or past 50,000 entries."""
        manager = importlib.import_module("tools.checkpoint_manager").CheckpointManager(enabled=True)
        return bool(manager.ensure_checkpoint(str(self.project)))

    def first_copy(self) -> None:
        """In a large project a run may go ahead early, so this waits until one no longer says so."""
        while "first copy" in quietly("sh", "-c", '"$@" 2>&1', "sh", *self.command("local", "true")):
            pass

    def baselines(self) -> list[object]:
        ours, git, hermes = [], [], []
        for _ in range(3):
            self.ours("changes", "forget", str(self.project))
            shutil.rmtree(self.shadow, ignore_errors=True)
            shutil.rmtree(self.bench.home / ".hermes/checkpoints", ignore_errors=True)
            os.sync()
            ours.append(timed(self.first_copy))
            os.sync()
            git.append(timed(self.snapshot_with_git))
            os.sync()
            began = time.perf_counter()
            hermes += [time.perf_counter() - began] if self.snapshot_with_hermes() else []
        us, them = statistics.median(ours), statistics.median(git)
        theirs = round(statistics.median(hermes) * 1e3) if hermes else "takes none"
        return [round(us * 1e3), round(them * 1e3), theirs, them / us]

    def added_time(self, script: str, prepare: Callable[[], object]) -> list[object]:
        """The unrecorded run writes outside the project, or the next would record that."""
        files = {"local": self.edited, "unrecorded": self.bench.home / "unrecorded.py"}
        runs: list[Callable[[], object]] = [
            functools.partial(spawn, self.command(backend, script.format(file)))
            for backend, file in files.items()
        ]
        recorded, plain = medians(runs, 400, pause=0.005)
        peers = []
        for snapshot in (self.snapshot_with_git, self.snapshot_with_hermes):
            peers.append(round(statistics.median((prepare(), timed(snapshot))[1] for _ in range(5)) * 1e3))
        return [f"{(recorded - plain) * 1e3:.2f}", *peers]

    def edit(self) -> None:
        self.edited.write_text(str(time.time()))

    def restoring(self) -> list[object]:
        parts = [str(part) for part in sorted(self.project.iterdir())[: DELETED // 1000]]
        script, copy = self.bench.home / "delete.sh", self.bench.home / "copy"
        script.write_text(f"rm -r {' '.join(parts)}")
        ours, plain = [], []
        for _ in range(5):
            copy.mkdir()
            os.sync()
            plain.append(timed(functools.partial(quietly, "cp", "-a", *parts, str(copy))))
            run = json.loads(quietly(*self.command("local", f"sh {script}"), "--json"))
            os.sync()
            ours.append(timed(functools.partial(self.ours, "undo", "--yes", run["run_id"])))
            for part in parts:
                quietly("diff", "-r", part, str(copy / Path(part).name))
            shutil.rmtree(copy)
        us, them = statistics.median(ours), statistics.median(plain)
        return [round(us * 1e3), round(them * 1e3), us / them]

    def commands(self) -> list[object]:
        """After a run that changed one file. Each undo takes back the one before."""
        spawn(self.command("local", f"echo $$ > {self.edited}"))
        calls = (("changes",), ("diff",), ("undo", "--yes"))
        warm = medians([functools.partial(self.ours, *call) for call in calls], 9)
        cold = []
        for _ in range(3):
            self.ours("daemon", "stop")
            cold.append(timed(functools.partial(spawn, self.command("local", "true"))))
        return [*(seconds * 1e3 for seconds in warm), round(statistics.median(cold) * 1e3)]

    def memory(self) -> list[object]:
        """Then the same after the whole project has been deleted and restored."""
        script = self.bench.home / "delete.sh"
        script.write_text("rm -r part*")
        figures: list[object] = []
        for is_wiped in (False, True):
            if is_wiped:
                quietly(*self.command("local", f"sh {script}"))
                self.ours("undo", "--yes")
            time.sleep(9)
            figures += [round(megabytes(self.bench.daemon(), field)) for field in ("VmRSS", "VmHWM")]
        return figures


def undo(bench: Bench) -> None:
    peers = ("ours, ms", "shadow git, ms", "Hermes, ms")
    tables: dict[tuple[str, ...], list[list[object]]] = {}
    for files in SIZES:
        trial = Trial(bench, files)
        for title, cells in {
            ("The first copy", *peers, "git ÷ ours"): trial.baselines(),
            ("Added to a run that changes nothing", *peers): trial.added_time("true {}", lambda: None),
            ("Added to a run that changes a file", *peers): trial.added_time("echo $$ > {}", trial.edit),
            (
                "Undoing the deletion of up to 10,000",
                "ours, ms",
                "`cp -a`, ms",
                "ours ÷ `cp -a`",
            ): trial.restoring(),
            ("The daemon, MB", "at rest", "peak", "after undoing a wipe", "peak"): trial.memory(),
            ("In ms", "`changes`", "`diff`", "`undo`", "a run with no daemon"): trial.commands(),
        }.items():
            tables.setdefault(title, []).append([f"{files:,} files", *cells])
        trial.ours("changes", "forget", str(trial.project))
        shutil.rmtree(trial.project)
    for title, rows in tables.items():
        heading(*title)
        for cells in rows:
            row(*cells)

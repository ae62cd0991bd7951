"""A warm command on the Slurm rig beside `srun`, and fifty sessions at once: BINARY RIGS. It needs root."""

from __future__ import annotations

import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contenders import quietly
from timing import heading, medians, row, spawn, timed

SESSIONS = 50
ROUNDS = 100
CONFIG = """hermes_sandbox:
  backends:
    direct: {backend: slurm}
    login: {backend: slurm, slurm_host: login}
    direct-apart: {backend: slurm, container_persistent: false}
    login-apart: {backend: slurm, slurm_host: login, container_persistent: false}
"""


def furnish(home: Path, rig: dict[str, str]) -> None:
    """Replaces this process's environment. In the rig's network, Slurm's programs need no wrapper."""
    os.environ.clear()
    os.environ.update(HOME=str(home), PATH="/usr/bin:/bin", LANG="C.UTF-8", SLURM_CONF=rig["SLURM_CONF"])
    for folder in (".hermes", ".ssh", "work"):
        (home / folder).mkdir()
    (home / ".hermes/config.yaml").write_text(CONFIG)
    shutil.copy(rig["SLURM_RIG_SSH_CONFIG"], home / ".ssh/config")
    os.chdir(home / "work")


def ours(binary: str, backend: str, session: str, script: str) -> list[str]:
    return [binary, "exec", "--backend", backend, "--session", session, "-c", script]


def warm(binary: str) -> None:
    job = quietly(*ours(binary, "direct", "s", "printf %s $SLURM_JOB_ID"))
    contenders = {
        "`srun`, in the same allocation": ["srun", f"--jobid={job}", "--overlap", "bash", "-c", "echo >&2"],
        "Ours, from this machine": ours(binary, "direct", "s", "echo >&2"),
        "Ours, through the login node": ours(binary, "login", "s", "echo >&2"),
        "Ours on `local`, with no cluster": ours(binary, "local", "s", "echo >&2"),
    }
    work: list[Callable[[], object]] = [
        functools.partial(spawn, argv, is_silent=True) for argv in contenders.values()
    ]
    medians(work, 3)
    times = medians(work, ROUNDS, pause=0.01)
    heading("A warm `echo`", "ms", "`srun` ÷ this")
    for name, seconds in zip(contenders, times, strict=True):
        row(name, seconds * 1e3, times[0] / seconds)
    # With no pause, as a stall on a delayed acknowledgement shows only then.
    [seconds] = medians(work[1:2], ROUNDS)
    row("Ours, from this machine, back to back", seconds * 1e3, times[0] / seconds)


def session(binary: str, backend: str, number: int) -> str:
    """Gives its job."""
    quietly(*ours(binary, backend, f"s{number}", f"export MINE={number}"))
    mine, job = quietly(*ours(binary, backend, f"s{number}", "echo $MINE $SLURM_JOB_ID")).split()
    if mine != str(number):
        raise RuntimeError(f"Session {number} has the variable of session {mine}")
    return job


def left_behind(jobs: set[str], sandboxes: set[str], homes: list[Path]) -> list[str]:
    left = [f"job {job}" for job in quietly("squeue", "--noheader", "--format=%i").split() if job in jobs]
    for home in homes:
        left += [str(path) for path in (home / ".hermes-sandbox").rglob("*") if path.name in sandboxes]
    for process in Path("/proc").glob("[0-9]*"):
        try:
            words = (process / "cmdline").read_bytes() + (process / "environ").read_bytes()
        except OSError:
            continue
        if any(sandbox.encode() in words for sandbox in sandboxes):
            left.append(f"process {process.name}")
    return left


def crowd(binary: str, backend: str, name: str, homes: list[Path]) -> None:
    jobs: set[str] = set()
    with ThreadPoolExecutor(SESSIONS) as pool:
        one = functools.partial(session, binary, backend)
        seconds = timed(lambda: jobs.update(pool.map(one, range(SESSIONS))))
    removed = json.loads(quietly(binary, "sandboxes", "prune", "--all", "--json"))
    sandboxes, deadline = {sandbox["id"] for sandbox in removed}, time.monotonic() + 120
    while left := left_behind(jobs, sandboxes, homes):
        if time.monotonic() > deadline:
            raise RuntimeError(f"Left behind: {left}")
        time.sleep(0.2)
    row(name, len(jobs), seconds, len(left))


def main() -> None:
    binary, rigs = (Path(path).resolve() for path in sys.argv[1:])
    rig = dict(line.partition("=")[::2] for line in (rigs / "slurm/env").read_text().splitlines())
    if os.readlink("/proc/self/ns/net") != os.readlink(rig["SLURM_RIG_NETWORK"]):
        os.execvp("nsenter", ["nsenter", f"--net={rig['SLURM_RIG_NETWORK']}", sys.executable, *sys.argv])
    with tempfile.TemporaryDirectory(prefix="hs", dir="/var/tmp", ignore_cleanup_errors=True) as home:
        furnish(Path(home), rig)
        homes = [Path(home), Path(rig["SLURM_RIG_HOME"])]
        try:
            warm(str(binary))
            quietly(str(binary), "sandboxes", "prune", "--all")
            heading(f"{SESSIONS} sessions at once, from cold", "Allocations", "s", "Left behind")
            for backend, way in (("direct", "From this machine"), ("login", "Through the login node")):
                crowd(str(binary), backend, f"{way}, in one sandbox", homes)
                crowd(str(binary), f"{backend}-apart", f"{way}, a sandbox each", homes)
        except subprocess.CalledProcessError as error:
            sys.exit(f"{error} {error.stderr}")
        finally:
            quietly(str(binary), "sandboxes", "prune", "--all")
            quietly(str(binary), "daemon", "stop")


if __name__ == "__main__":
    main()

"""A warm command beside `kubectl exec`, and fifty sessions at once. Usage: kubernetes.py BINARY RIGS"""

from __future__ import annotations

import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from contenders import quietly
from mcp_calls import ask, mcp
from timing import heading, medians, row, spawn, timed

SESSIONS = 50
PATIENCE_SECONDS = 300


def furnish(home: Path, rigs: Path) -> None:
    """Replaces this process's environment."""
    lines = (rigs / "kubernetes/env").read_text().splitlines()
    os.environ.clear()
    os.environ.update(line.partition("=")[::2] for line in lines)
    os.environ.update(HOME=str(home), PATH="/usr/bin:/bin", LANG="C.UTF-8", TERMINAL_ENV="kubernetes")
    os.chdir(home)


def kubectl(*argv: str) -> list[str]:
    return [os.environ["RIG_KUBECTL"], *argv]


def warm(binary: str) -> str:
    """Gives a selector for all that this user makes in the cluster."""
    pod = "hermes-sandbox-" + json.loads(quietly(binary, "exec", "--json", "--", "true"))["sandbox_id"]
    contenders = {
        "`kubectl exec`": kubectl("exec", pod, "--", "true"),
        "`exec`": [binary, "exec", "--", "true"],
        "`exec`, in a session": [binary, "exec", "--session", "s", "--", "true"],
    }
    work: dict[str, Callable[[], object]] = {
        name: functools.partial(spawn, argv) for name, argv in contenders.items()
    }
    with mcp(binary, "kubernetes") as server:
        call = {"name": "run_command", "arguments": {"command": "true"}}
        work["Through MCP"] = functools.partial(ask, server, "tools/call", call)
        medians(list(work.values()), 3)
        times = dict(zip(work, medians(list(work.values()), 100, pause=0.05), strict=True))
    heading("Warm `true`", "ms", "`kubectl exec` ÷ this")
    for name, seconds in times.items():
        row(name, seconds * 1e3, times["`kubectl exec`"] / seconds)
    labels = json.loads(quietly(*kubectl("get", "pod", pod, "--output", "json")))["metadata"]["labels"]
    return f"hermes-sandbox.owner={labels['hermes-sandbox.owner']}"


def in_cluster(selector: str) -> list[str]:
    return quietly(*kubectl("get", "pods,pvc", "--selector", selector, "--output", "name")).split()


def clear(binary: str, selector: str) -> None:
    quietly(binary, "sandboxes", "prune", "--all")
    deadline = time.monotonic() + PATIENCE_SECONDS
    while left := in_cluster(selector):
        if time.monotonic() > deadline:
            raise RuntimeError(f"These were left behind: {left}")
        time.sleep(0.5)


def crowd(binary: str, selector: str, is_persistent: bool) -> None:
    os.environ["TERMINAL_CONTAINER_PERSISTENT"] = str(is_persistent).lower()

    def run(number: int, script: str) -> str:
        return quietly(binary, "exec", "--session", f"s{number}", "-c", script).strip()

    def begin(number: int) -> None:
        run(number, f"export MINE={number}; echo $MINE >file{number}")

    def go_on(number: int) -> None:
        if (said := run(number, "cat file$MINE")) != str(number):
            raise RuntimeError(f"Session {number} printed {said!r}")

    with ThreadPoolExecutor(SESSIONS) as pool:
        first = timed(lambda: list(pool.map(begin, range(SESSIONS))))
        second = timed(lambda: list(pool.map(go_on, range(SESSIONS))))
    pods = sum(name.startswith("pod/") for name in in_cluster(selector))
    if pods != (1 if is_persistent else SESSIONS):
        raise RuntimeError(f"There are {pods} pods")
    removal = timed(lambda: clear(binary, selector))
    row("Persistent" if is_persistent else "Not persistent", pods, first, second, removal)


def main() -> None:
    binary, rigs = (Path(path).resolve() for path in sys.argv[1:])
    with tempfile.TemporaryDirectory(prefix="hs", dir="/var/tmp", ignore_cleanup_errors=True) as home:
        furnish(Path(home), rigs)
        try:
            selector = warm(str(binary))
            clear(str(binary), selector)
            heading(f"{SESSIONS} sessions", "pods", "first runs, s", "second runs, s", "until all is gone, s")
            for is_persistent in (True, False):
                crowd(str(binary), selector, is_persistent)
        finally:
            quietly(str(binary), "sandboxes", "prune", "--all")
            quietly(str(binary), "daemon", "stop")


if __name__ == "__main__":
    main()

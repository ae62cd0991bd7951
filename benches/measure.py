"""The benchmark's sections, run by Hermes's interpreter. docs/performance.md has the method."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from contenders import BACKENDS, Bench, quietly
from mcp_calls import ask, mcp
from mirror import mirror
from recorder import undo
from screen import Screen
from timing import heading, medians, megabytes, row, spawn, timed

GIB = 1 << 30
CASES = Path(__file__).resolve().parent.parent / "tests/fixtures/guard/cases.jsonl"


def hermes_true(environment: Any) -> None:
    if (result := environment.execute("true"))["returncode"] != 0:
        raise RuntimeError(f"Hermes failed: {result}")


def cpu_seconds(process: Path) -> float:
    return sum(int(task.read_text().split()[0]) for task in process.glob("task/*/schedstat")) / 1e9


def warm(bench: Bench) -> None:
    heading(
        "Warm `true`",
        "ours, ms",
        "Hermes, ms",
        "plain, ms",
        "Hermes ÷ ours",
        "plain ÷ ours",
        "ours back to back, ms",
    )
    for backend in BACKENDS:
        with bench.hermes(backend) as environment, bench.plain(backend) as prefix:
            contenders: list[Callable[[], object]] = [
                functools.partial(spawn, bench.ours(backend, "true")),
                functools.partial(hermes_true, environment),
                functools.partial(spawn, [*prefix, "true"]),
            ]
            medians(contenders, 3)
            ours, hermes, plain = medians(contenders, 50, pause=0.02)
            (unpaused,) = medians(contenders[:1], 50)
        row(backend, ours * 1e3, hermes * 1e3, plain * 1e3, hermes / ours, plain / ours, unpaused * 1e3)


def cold(bench: Bench) -> None:
    heading("Cold start to first result", "ours, ms", "Hermes, ms", "Hermes ÷ ours")
    for backend in BACKENDS:
        ours, hermes = [], []
        for _ in range(5):
            bench.reset()
            ours.append(timed(functools.partial(spawn, bench.ours(backend, "true"))))
            time.sleep(0.1)
            began = time.perf_counter()
            with bench.hermes(backend) as environment:
                hermes_true(environment)
                hermes.append(time.perf_counter() - began)
        us, them = statistics.median(ours), statistics.median(hermes)
        row(backend, round(us * 1e3), round(them * 1e3), them / us)


def pour(argv: Sequence[str], meanwhile: Callable[[], object] = lambda: None) -> None:
    """Reads a command's output through a pipe, and makes sure that all of it came."""
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as source:
        counter = subprocess.Popen(["wc", "-c"], stdin=source.stdout, stdout=subprocess.PIPE)
        meanwhile()
        if int(counter.communicate()[0]) != GIB:
            raise RuntimeError(f"{argv} lost output")


def stream(bench: Bench) -> None:
    heading(
        "1 GiB of output", "ours, MB/s", "plain, MB/s", "ours ÷ plain", "slowest key, ms", "daemon's peak, MB"
    )
    command = ("head", "-c", str(GIB), "/dev/zero")
    for backend in BACKENDS:
        bench.reset()
        spawn(bench.ours(backend, "true"))
        keys: list[float] = []
        with contextlib.closing(Screen(bench.binary)) as screen, bench.plain(backend) as prefix:

            def press(screen: Screen = screen, keys: list[float] = keys) -> None:
                time.sleep(0.2)
                keys.append(screen.answer_time())

            contenders = [functools.partial(pour, bench.ours(backend, *command), press)]
            ours, plain = medians([*contenders, functools.partial(pour, [*prefix, *command])], 9)
        rates = (round(GIB / 1e6 / seconds) for seconds in (ours, plain))
        row(backend, *rates, plain / ours, round(max(keys) * 1e3), megabytes(bench.daemon(), "VmHWM"))


def footprint(bench: Bench) -> None:
    heading("At rest, after a run on each backend", "measured")
    bench.reset()
    frames = []
    for _ in range(5):
        with contextlib.closing(Screen(bench.binary)) as screen:
            frames.append(screen.first_frame)
    for backend in BACKENDS:
        spawn(bench.ours(backend, "true"))
    with contextlib.closing(Screen(bench.binary)) as screen:
        processes = {"daemon": bench.daemon(), "TUI": Path("/proc", str(screen.process.pid))}
        time.sleep(2)
        before = {name: cpu_seconds(process) for name, process in processes.items()}
        time.sleep(5)
        for name, process in processes.items():
            row(f"{name}: CPU in 5 s, ms", round(max(cpu_seconds(process) - before[name], 0) * 1e3, 1))
        row("daemon: resident, MB", megabytes(processes["daemon"], "VmRSS"))
    flood = ("head", "-c", str(GIB), "/dev/zero")
    with ThreadPoolExecutor() as pool:
        list(pool.map(pour, [bench.ours(backend, *flood) for backend in BACKENDS]))
    row("daemon: resident after a flood on each at once, MB", megabytes(bench.daemon(), "VmRSS"))
    row("TUI: first frame, ms", statistics.median(frames) * 1e3)


def endurance(bench: Bench) -> None:
    heading(
        "Runs in one Docker session", "median of the last 1,000, ms", "daemon, MB", "descriptors", "files"
    )
    bench.reset()
    for thousands in range(1, 11):
        (latency,) = medians([functools.partial(spawn, bench.ours("docker", "true"))], 1000)
        if thousands in (1, 5, 10):
            daemon, files = (
                bench.daemon(),
                quietly(*bench.ours("docker", "find", "/tmp", "/dev/shm")).count("\n"),
            )
            row(
                thousands * 1000,
                latency * 1e3,
                megabytes(daemon, "VmRSS"),
                len(os.listdir(daemon / "fd")),
                files,
            )


def log(bench: Bench) -> None:
    heading("An audit log of a million entries", "ms")
    spawn(bench.ours("local", "true"))
    (path,) = bench.home.glob(".local/state/hermes-sandbox/*/*/audit.jsonl")
    entry = path.read_text().splitlines()[-1]
    before, after = entry.split(json.loads(entry)["run_id"])
    with path.open("a") as file:
        file.writelines(f"{before}{number:016x}{after}\n" for number in range(1_000_000))
    for arguments in (("log",), ("log", "--search", "absent")):
        row(
            f"`{' '.join(arguments)}`",
            medians([functools.partial(quietly, bench.binary, *arguments)], 3)[0] * 1e3,
        )
    path.unlink()


def files(bench: Bench) -> None:
    heading("MCP, 10 kB", "`read_file`, ms", "`write_file`, ms", "a warm `exec`, ms", "the slower ÷ `exec`")
    for backend in BACKENDS:
        with mcp(bench.binary, backend) as server:
            arguments = {
                "read_file": {"path": "note"},
                "write_file": {"path": "note", "content": "line\n" * 2000},
            }
            calls = [
                functools.partial(ask, server, "tools/call", {"name": name, "arguments": given})
                for name, given in arguments.items()
            ]
            calls[1]()
            read, write, run = medians(
                [*calls, functools.partial(spawn, bench.ours(backend, "true"))], 100, 0.02
            )
        row(backend, read * 1e3, write * 1e3, run * 1e3, max(read, write) / run)
        spawn(bench.ours(backend, "rm", "note"))


def large(bench: Bench) -> None:
    heading("Through MCP, on `local`", "ours, ms", "plain, ms", "ours ÷ plain")
    scripts = {
        "62,500 assignments": "".join(f"v{number}={number}\n" for number in range(62_500)),
        "5,000 exports and a program": "".join(f"export E{number}=1\n" for number in range(5000))
        + "env true; :",
        "A here-document of 2 MB": "cat >/dev/null <<END\n" + "some 'text' here $x\n" * 100_000 + "END\n",
    }
    for number in range(20_000):
        path = Path("tree", str(number // 100), f"{number}.txt")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number} of some text\n" * 200)
    with mcp(bench.binary, "local") as server:

        def compare(name: str, tool: str, arguments: dict[str, str], plain: list[str]) -> None:
            call = functools.partial(ask, server, "tools/call", {"name": tool, "arguments": arguments})
            us, them = medians([call, functools.partial(spawn, plain)], 5)
            row(name, round(us * 1e3), round(them * 1e3), us / them)

        for name, script in scripts.items():
            Path("script").write_text(script)
            compare(name, "run_command", {"command": script, "session": name}, ["bash", "script"])
        search = ["sh", "-c", "! grep -rE 'absent [0-9]+' tree"]
        compare(
            "A search of 20,000 files", "search_files", {"pattern": "absent [0-9]+", "path": "tree"}, search
        )
    shutil.rmtree("tree")


def copy(bench: Bench) -> None:
    heading("`cp`", "in, s", "plain, s", "ours ÷ plain", "out, s", "plain, s", "ours ÷ plain")
    Path("1 GiB").mkdir()
    with Path("1 GiB/file").open("wb") as file:
        for _ in range(GIB >> 20):
            file.write(os.urandom(1 << 20))
    for number in range(50_000):
        path = Path("50,000 files", str(number // 100), str(number))
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.urandom(number % 4000))
    for backend in ("docker", "ssh"):
        bench.reset()
        with bench.plain(backend) as prefix:
            for source in ("1 GiB", "50,000 files"):
                row(f"{backend}, {source}", *round_trips(bench, backend, prefix, source))


def round_trips(bench: Bench, backend: str, prefix: list[str], source: str) -> list[float]:
    """Each copy goes to a new folder, after a sync, and what comes back is compared with the source."""
    there, plain = "/var/tmp/hermes-sandbox-bench", shlex.join(prefix)
    ours = [f"{bench.binary} cp '{source}' {backend}:{there}", f"{bench.binary} cp {backend}:{there} back"]
    theirs = [f"docker cp '{source}' {prefix[-1]}:{there}", f"docker cp {prefix[-1]}:{there} back"]
    if backend == "ssh":
        theirs = [
            f"tar -cC '{source}' . | {plain} 'mkdir {there} && tar -xC {there}'",
            f"mkdir back && {plain} tar -cC {there} . | tar -xC back",
        ]
    tidy = [bench.ours(backend, "rm", "-r", there), [*prefix, "rm", "-r", there]]
    spawn(bench.ours(backend, "true"))
    times: list[list[float]] = [[], [], [], []]
    for contender in (0, 1, 1, 0, 0, 1):
        for direction, script in enumerate((ours, theirs)[contender]):
            os.sync()
            times[2 * direction + contender].append(timed(functools.partial(quietly, "sh", "-c", script)))
        quietly("diff", "-r", source, "back")
        shutil.rmtree("back")
        spawn(tidy[contender])
    ours_in, plain_in, ours_out, plain_out = map(statistics.median, times)
    return [ours_in, plain_in, ours_in / plain_in, ours_out, plain_out, ours_out / plain_out]


def guard(bench: Bench) -> None:
    heading("The guard, mean for one command", "ours, µs", "Hermes, µs", "Hermes ÷ ours")
    text, repeats = CASES.read_text(), 100
    commands = [json.loads(line)["command"] for line in text.splitlines()]
    approval = importlib.import_module("tools.approval")

    def ours() -> None:
        subprocess.run(
            [bench.binary, "check", "--batch"],
            input=(text * repeats).encode(),
            stdout=subprocess.DEVNULL,
            check=True,
        )

    def hermes() -> None:
        for command in commands:
            approval.detect_hardline_command(command)
            approval.detect_dangerous_command(command)

    us, them = (seconds * 1e6 / len(commands) for seconds in medians([ours, hermes], 3))
    row(f"{len(commands)} labelled commands", us / repeats, round(them), round(them * repeats / us))


def main() -> None:
    sections = {
        each.__name__: each
        for each in (warm, cold, stream, footprint, endurance, log, files, large, copy, guard, undo, mirror)
    }
    binary, rigs, *wanted = sys.argv[1:]
    if unknown := set(wanted) - set(sections):
        sys.exit(f"There is no section {', '.join(unknown)}. Choose from: {', '.join(sections)}.")
    with tempfile.TemporaryDirectory(prefix="hs", dir="/tmp", ignore_cleanup_errors=True) as home:
        bench = Bench(Path(binary), Path(rigs), Path(home))
        try:
            for name in wanted or sections:
                sections[name](bench)
        finally:
            bench.reset()


if __name__ == "__main__":
    main()

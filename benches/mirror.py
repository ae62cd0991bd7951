"""What a mirrored project costs over SSH, beside rsync on a connection that is already open."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import shlex
import shutil
import socket
import statistics
import threading
import time
from collections.abc import Iterator

from contenders import Bench, quietly
from recorder import furnish
from timing import heading, medians, row, spawn, timed

SIZES = (10_000, 100_000)
ROUND_TRIP = 0.05
EDITED = "part000/0/0.py"
WORK = f"cp {EDITED} result"


class Trial:
    def __init__(self, bench: Bench, ssh: list[str], files: int) -> None:
        self.bench, self.ssh, self.project = bench, ssh, bench.home / f"mirrored{files}"
        self.copy = f"{ssh[-1]}:bench-rsync/"
        furnish(self.project, files)

    def ours(self, script: str) -> None:
        spawn([self.bench.binary, "exec", "--backend", "ssh", "--project", str(self.project), "-c", script])

    def without_project(self, script: str) -> None:
        spawn([self.bench.binary, "exec", "--backend", "ssh", "-c", script])

    def rsync(self, source: str, destination: str) -> None:
        spawn(["rsync", "--archive", "--delete", "--rsh", shlex.join(self.ssh[:-1]), source, destination])

    def remove_copies(self) -> None:
        self.bench.reset()
        spawn([*self.ssh, "rm -rf bench-rsync"])
        os.sync()

    def first_copies(self) -> list[float]:
        """Ours includes the daemon's start and the login."""
        contenders = [
            functools.partial(self.ours, "true"),
            functools.partial(self.rsync, f"{self.project}/", self.copy),
        ]
        times: list[list[float]] = [[], []]
        for turn in (0, 1, 1, 0, 0, 1):
            self.remove_copies()
            times[turn].append(timed(contenders[turn]))
        return [statistics.median(each) for each in times]

    def edit(self) -> None:
        (self.project / EDITED).write_text(f"now = {time.time()}\n")

    def edit_with_ours(self) -> None:
        self.edit()
        self.ours(WORK)
        self.require_result()

    def edit_with_rsync(self) -> None:
        self.edit()
        # Within one second rsync goes by the size alone, so this tells it what has changed.
        stamp = time.time_ns() % 10**9
        os.utime(self.project / EDITED, (stamp, stamp))
        self.rsync(f"{self.project}/", self.copy)
        spawn([*self.ssh, f"cd bench-rsync && {WORK} && touch -r {EDITED} result"])
        self.rsync(self.copy, f"{self.project}/")
        self.require_result()

    def require_result(self) -> None:
        if (self.project / "result").read_bytes() != (self.project / EDITED).read_bytes():
            raise RuntimeError("the edit did not go there and back")


def delay(source: socket.socket, destination: socket.socket) -> None:
    waiting: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

    def pass_on() -> None:
        with contextlib.suppress(OSError):
            while (piece := waiting.get())[1]:
                time.sleep(max(0, piece[0] - time.monotonic()))
                destination.sendall(piece[1])
            destination.shutdown(socket.SHUT_WR)

    threading.Thread(target=pass_on, daemon=True).start()
    with contextlib.suppress(OSError):
        while received := source.recv(1 << 20):
            waiting.put((time.monotonic() + ROUND_TRIP / 2, received))
    waiting.put((0, b""))


@contextlib.contextmanager
def far_away(bench: Bench) -> Iterator[None]:
    """The SSH backend's host is a round trip away meanwhile."""
    port, listener = os.environ["TERMINAL_SSH_PORT"], socket.create_server(("127.0.0.1", 0))

    def serve() -> None:
        while True:
            ends = listener.accept()[0], socket.create_connection(("127.0.0.1", int(port)))
            for source, destination in (ends, ends[::-1]):
                source.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=delay, args=(source, destination), daemon=True).start()

    threading.Thread(target=serve, daemon=True).start()
    known_hosts, own = bench.home / ".ssh/known_hosts", str(listener.getsockname()[1])
    known_hosts.write_text(known_hosts.read_text() + known_hosts.read_text().replace(f":{port}", f":{own}"))
    bench.reset()
    os.environ["TERMINAL_SSH_PORT"] = own
    try:
        yield
    finally:
        bench.reset()
        os.environ["TERMINAL_SSH_PORT"] = port


def measure(trial: Trial) -> dict[str, float]:
    first_ours, first_rsync = trial.first_copies()
    trial.edit_with_rsync()
    trial.edit_with_ours()
    trial.without_project("true")
    time.sleep(5)
    runs = [functools.partial(trial.ours, "true"), functools.partial(trial.without_project, "true")]
    idle, bare = medians(runs, 200, pause=0.005)
    (edit_ours,), (edit_rsync,) = medians([trial.edit_with_ours], 50), medians([trial.edit_with_rsync], 7)
    quietly(trial.bench.binary, "daemon", "stop")
    restart = timed(functools.partial(trial.ours, "true"))
    trial.remove_copies()
    with far_away(trial.bench):
        trial.edit_with_ours()
        far_idle, far_edit = medians([functools.partial(trial.ours, "true"), trial.edit_with_ours], 15)
    return {
        "Nothing changed, ms": idle * 1e3,
        "The same with no project, ms": bare * 1e3,
        "One edit in and one out, ms": edit_ours * 1e3,
        "rsync, the command and rsync, ms": edit_rsync * 1e3,
        "rsync ÷ ours": edit_rsync / edit_ours,
        "First copy, s": first_ours,
        "rsync's first copy, s": first_rsync,
        "rsync ÷ ours, first copy": first_rsync / first_ours,
        "First run of a new daemon, s": restart,
        "Nothing changed, in round trips of 50 ms": far_idle / ROUND_TRIP,
        "One edit in and one out, in round trips": far_edit / ROUND_TRIP,
    }


def mirror(bench: Bench) -> None:
    columns = []
    with bench.plain("ssh") as ssh:
        for files in SIZES:
            trial = Trial(bench, ssh, files)
            columns.append(measure(trial))
            shutil.rmtree(trial.project)
    heading("A mirror over SSH", *(f"{files:,} files" for files in SIZES))
    for name in columns[0]:
        row(name, *(round(column[name]) if column[name] >= 1000 else column[name] for column in columns))

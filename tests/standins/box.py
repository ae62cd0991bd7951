"""A stand-in's sandbox: its own files and processes, in user, mount and pid namespaces."""

import contextlib
import fcntl
import os
import shutil
import signal
import struct
import subprocess
import termios
import threading
import time
from collections.abc import Iterator
from pathlib import Path

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"

# The host's programs are seen read-only, beside an /etc/hosts of its own.
# Process 1 reaps orphans, and ends with the stand-in.
BOOT = """
set -e
cd "$1"
for name in usr bin sbin lib lib64 etc; do
    if [ -L "/$name" ]; then [ -L "$name" ] || cp -P "/$name" .
    elif [ -d "/$name" ]; then
        mkdir -p "$name" && mount --rbind "/$name" "$name" && mount -o remount,bind,ro "$name"
    fi
done
[ -f var/hosts ] || echo '127.0.0.1 localhost' >var/hosts
mount --bind var/hosts etc/hosts
for name in null zero urandom; do : >"dev/$name" && mount --bind "/dev/$name" "dev/$name"; done
mount -t tmpfs tmpfs dev/shm
mount -t proc proc proc
exec chroot . /bin/bash -c 'echo up; read -r _'
"""


def child_of(pid: int) -> int | None:
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError):
            if stat.read_bytes().rsplit(b") ", 1)[1].split()[1] == b"%d" % pid:
                return int(stat.parent.name)
    return None


class Process:
    """A program in a box. All its output is kept in `log`, as ("stdout" | "stderr", bytes)."""

    def __init__(self, popen: subprocess.Popen, timeout: float | None, terminal: int | None = None):
        self.popen, self.terminal = popen, terminal
        if terminal is not None:
            popen.stdin, popen.stdout = open(terminal, "wb"), open(os.dup(terminal), "rb")  # noqa: SIM115
        self.log: list[tuple[str, bytes]] = []
        self.status: int | None = None  # Negative for a signal.
        self.timed_out = False
        self.open_pipes = 2
        self.changed = threading.Condition()
        for task, *args in [(self._read, "stdout"), (self._read, "stderr"), (self._wait, timeout)]:
            threading.Thread(target=task, args=args, daemon=True).start()

    def _read(self, stream: str) -> None:
        with getattr(self.popen, stream) as pipe, contextlib.suppress(OSError):
            while data := os.read(pipe.fileno(), 1 << 16):
                with self.changed:
                    self.log.append((stream, data))
                    self.changed.notify_all()
        with self.changed:
            self.open_pipes -= 1
            self.changed.notify_all()

    def _wait(self, timeout: float | None) -> None:
        try:
            self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.timed_out = True
            self.signal(signal.SIGKILL)
        status = self.popen.wait()
        with self.changed:
            self.status = status
            self.changed.notify_all()

    @property
    def has_ended(self) -> bool:
        """The strictest reading: a background job that holds a pipe keeps it from ending."""
        return self.status is not None and self.open_pipes == 0

    def wait(self, timeout: float | None = None) -> bool:
        with self.changed:
            return self.changed.wait_for(lambda: self.has_ended, timeout)

    def follow(self, position: int = 0) -> Iterator[tuple[int, str, bytes]]:
        """Each entry of the log from `position` on, with its position, until the program has ended."""
        while True:
            with self.changed:
                self.changed.wait_for(lambda at=position: at < len(self.log) or self.has_ended)
                if position >= len(self.log):
                    return
            yield position, *self.log[position]
            position += 1

    def output(self, *streams: str) -> bytes:
        return b"".join(data for stream, data in self.log if stream in streams)

    def write(self, data: bytes, close: bool = False) -> bool:
        """False when stdin is closed, or nobody reads it."""
        stdin = self.popen.stdin
        if stdin is None or stdin.closed:
            return False
        try:
            stdin.write(data)
            stdin.close() if close else stdin.flush()
        except BrokenPipeError:
            return False
        return True

    def resize(self, columns: int, rows: int) -> None:
        fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def signal(self, number: int) -> None:
        """Reaches that one process, never its children."""
        while self.popen.poll() is None:
            if pid := child_of(self.popen.pid):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, number)
                return
            time.sleep(0.01)


class Box:
    """`state` is running, stopped or gone. `record` is the vendor's own to fill."""

    def __init__(self, folder: Path, labels: dict[str, str], home: str, files: Path | None = None):
        self.id = folder.name
        self.root, self.labels, self.home = folder, labels, home
        self.state = "stopped"
        self.deadline: float | None = None
        self.keeps_files = False  # What the deadline does.
        self.record: dict = {}
        self.processes: dict = {}
        self._lock = threading.RLock()
        if files:
            shutil.copytree(files, folder, symlinks=True)
        for name in ["dev/shm", "proc", "tmp", "var/tmp", home]:
            self.path(name).mkdir(parents=True, exist_ok=True)
        for name, target in {"fd": "", "stdin": "0", "stdout": "1", "stderr": "2"}.items():
            with contextlib.suppress(FileExistsError):
                self.path(f"dev/{name}").symlink_to(f"/proc/self/fd/{target}")

    def path(self, inside: str) -> Path:
        return self.root / os.path.normpath(os.path.join("/", inside)).lstrip("/")

    def copy_files(self, folder: Path) -> None:
        """A snapshot. A file that a running command removes meanwhile is left out."""
        with contextlib.suppress(shutil.Error):
            shutil.copytree(self.root, folder, symlinks=True)

    def start(self) -> None:
        with self._lock:
            if self.state != "stopped":
                return
            namespaces = ["--map-root-user", "--mount", "--pid", "--fork", "--kill-child"]
            self._boot = subprocess.Popen(
                ["unshare", *namespaces, "sh", "-c", BOOT, "-", self.root],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                env={"PATH": PATH},
            )
            with self._boot.stdout as ready:
                assert ready.readline() == b"up\n", "the box did not boot"
            self._init = child_of(self._boot.pid)
            self.state = "running"

    def stop(self) -> None:
        """Ends its processes and keeps its files."""
        with self._lock:
            if self.state == "running":
                self.state, self.deadline = "stopped", None
                self._boot.stdin.close()
                self._boot.wait()

    def destroy(self) -> None:
        with self._lock:
            self.stop()
            self.state = "gone"
            shutil.rmtree(self.root, ignore_errors=True)

    def expire(self) -> None:
        self.stop() if self.keeps_files else self.destroy()

    def live_for(self, seconds: float) -> None:
        self.deadline = time.time() + seconds

    def spawn(
        self,
        argv: list[str],
        env: dict[str, str] | None = None,
        cwd: str | None = None,
        stdin: bool = False,
        timeout: float | None = None,
        terminal: tuple[int, int] | None = None,
    ) -> Process:
        """`terminal` is columns and rows."""
        enter = ["nsenter", f"--target={self._init}", "-U", "-m", "-p", "-r", "--preserve-credentials"]
        command = [*enter, "env", "--default-signal", "-C", cwd or self.home]
        options = {"env": {"PATH": PATH, "HOME": self.home, **(env or {})}, "stderr": subprocess.PIPE}
        if terminal is None:
            source = subprocess.PIPE if stdin else subprocess.DEVNULL
            options |= {"stdin": source, "stdout": subprocess.PIPE, "start_new_session": True}
            return Process(subprocess.Popen([*command, *argv], **options), timeout)
        outer, inner = os.openpty()
        fcntl.ioctl(outer, termios.TIOCSWINSZ, struct.pack("4H", *reversed(terminal), 0, 0))
        command += ["setsid", "--ctty", "sh", "-c", 'exec "$@" 2>&1', "-", *argv]
        popen = subprocess.Popen(command, stdin=inner, stdout=inner, **options)
        os.close(inner)
        return Process(popen, timeout, outer)

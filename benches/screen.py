"""The full-screen interface on a pseudo-terminal, for timing."""

from __future__ import annotations

import contextlib
import os
import pty
import subprocess
import termios
import threading
import time


class Screen:
    def __init__(self, binary: str) -> None:
        self._terminal, theirs = pty.openpty()
        termios.tcsetwinsize(self._terminal, (40, 120))
        self._seen = b""
        self._changed = threading.Condition()
        began = time.perf_counter()
        self.process = subprocess.Popen(
            ["setsid", "--ctty", binary], stdin=theirs, stdout=theirs, stderr=theirs
        )
        os.close(theirs)
        threading.Thread(target=self._read, daemon=True).start()
        self._wait_for(b"Backends")
        self.first_frame = time.perf_counter() - began

    def answer_time(self) -> float:
        """Seconds from a key to the tab that it opens."""
        with self._changed:
            self._seen = b""
        began = time.perf_counter()
        os.write(self._terminal, b"3")
        self._wait_for(b"Grants")
        took = time.perf_counter() - began
        os.write(self._terminal, b"1")
        return took

    def close(self) -> None:
        self.process.terminate()
        self.process.wait()
        os.close(self._terminal)

    def _wait_for(self, text: bytes) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: text in self._seen, timeout=30):
                raise TimeoutError(f"the screen never showed {text!r}")

    def _read(self) -> None:
        with contextlib.suppress(OSError):
            while chunk := os.read(self._terminal, 1 << 16):
                with self._changed:
                    self._seen = self._seen[-(1 << 16) :] + chunk
                    self._changed.notify_all()

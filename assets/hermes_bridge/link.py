"""One run through the hermes-sandbox program, spoken as JSON lines."""

from __future__ import annotations

import contextlib
import functools
import importlib
import json
import os
import queue
import subprocess
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .prompt import Prompt

PROTOCOL_VERSION = 1
OUR_FAILURE = 125
INTERRUPT_CHECK_SECONDS = 0.1

Message = dict[str, Any]


@dataclass
class Result:
    status: str
    exit_code: int
    output: str
    message: str = ""
    cwd: str = ""
    backend: str = ""
    job_id: str = ""

    @classmethod
    def of_fault(cls, fault: object) -> Result:
        advice = "The user can run `hermes-sandbox doctor`."
        return cls("error", OUR_FAILURE, "", f"hermes-sandbox could not be reached ({fault}). {advice}")

    @property
    def was_refused(self) -> bool:
        return self.status in ("denied", "blocked")

    @property
    def text(self) -> str:
        return "\n".join(part for part in (self.output, self.message) if part)


def launch(*arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    """Starts the program that installed this plugin, in the Hermes home that it pinned."""
    link = json.loads(Path(__file__).with_name("link.json").read_text(encoding="utf-8"))["content"]
    env = dict(os.environ.items() - copied_settings())
    return subprocess.Popen([link["program"], *arguments], env={**env, **link["env"]}, **options)


@functools.cache
def copied_settings() -> set[tuple[str, str]]:
    """The variables that Hermes fills from its defaults, and from the config that it started with.

    Passed on, its defaults would count as the user's choices, and a key removed later would stay in force.
    """
    config = importlib.import_module("hermes_cli.config")
    copy = optional("hermes_cli.config", "apply_terminal_config_to_env")
    sources = (config.DEFAULT_CONFIG, config.read_raw_config()) if copy else ()
    return {variable for source in sources for variable in copy(env={}, config=source).items()}


def optional(module: str, name: str) -> Any:
    """One of Hermes's names that not every release has."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


class Run:
    """Leaving its `with` block withdraws the run, if that has not ended."""

    def __init__(self, request: Message, stdin: str | None, limit: int) -> None:
        # Of a read or a write that has started: the absolute path that was judged.
        self.path = ""
        self._prompt = Prompt.of_this_thread(self.send)
        self._messages: queue.Queue[Message | None] = queue.Queue()
        self._writing = threading.Lock()
        # In a session of its own, so that Ctrl-C reaches it through Hermes alone.
        self._process = launch(
            "bridge",
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        threading.Thread(target=self._read, daemon=True).start()
        self.send(
            {
                "version": PROTOCOL_VERSION,
                "request": request,
                "input": stdin,
                "limit": limit,
                "can_ask": self._prompt is not None,
                "backend": os.environ.get("HERMES_SANDBOX_BACKEND") or None,
            }
        )

    def __enter__(self) -> Run:
        return self

    def __exit__(self, *_: object) -> None:
        if self._prompt:
            self._prompt.dismiss()
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()
        self._process.wait()

    def send(self, message: Message | str) -> None:
        line = json.dumps(message, ensure_ascii=False).encode("utf-8", "replace") + b"\n"
        # A program that has ended has already said why.
        with self._writing, contextlib.suppress(OSError, ValueError):
            if self._process.stdin:
                self._process.stdin.write(line)
                self._process.stdin.flush()

    def wait_for_start(self) -> Result | None:
        """Gives a result only for a run that never started."""
        is_interrupted = optional("tools.interrupt", "is_interrupted")
        # Where Hermes limits a tool call's time, this keeps a person's thinking out of it.
        human_wait = optional("tools.approval_human_wait", "human_wait_window") or contextlib.nullcontext
        with contextlib.ExitStack() as waiting:
            while True:
                message = self._next(is_interrupted)
                if message is None:
                    return Result.of_fault("it ended without an answer")
                if "started" in message:
                    self.path = message["started"]["path"] or ""
                    return None
                if "done" in message:
                    done = message["done"]
                    texts = (done.get(key) or "" for key in ("output", "message", "cwd", "backend", "job_id"))
                    return Result(done["status"], done["exit_code"], *texts)
                waiting.close()
                if "asking" in message:
                    waiting.enter_context(human_wait())
                    if self._prompt and message["asking"]["is_complete"]:
                        self._prompt.show(message["asking"])
                elif self._prompt:
                    self._prompt.dismiss()

    def wait_for_end(self) -> Result:
        while (result := self.wait_for_start()) is None:
            pass
        return result

    def _next(self, is_interrupted: Any) -> Message | None:
        while True:
            try:
                return self._messages.get(timeout=INTERRUPT_CHECK_SECONDS)
            except queue.Empty:
                if is_interrupted and is_interrupted():
                    self.send("interrupt")

    def _read(self) -> None:
        with (
            contextlib.suppress(OSError, ValueError),
            self._process.stdout or contextlib.nullcontext(()) as lines,
        ):
            for line in lines:
                self._messages.put(json.loads(line))
        self._messages.put(None)

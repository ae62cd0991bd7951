"""Stands in for the parts of Hermes that provider plugins import, where no Hermes with them is installed."""

from __future__ import annotations

import abc
import contextlib
import io
import os
import posixpath
import shlex
import subprocess
import sys
import threading
import types
from collections.abc import Callable
from pathlib import Path
from typing import Any


class TerminalEnvironmentProvider(abc.ABC):
    is_remote = True
    is_container = True
    session_isolated_when_nonpersistent = False
    cache_path_base: str | None = None
    strip_env_keys: frozenset[str] = frozenset()

    @property
    @abc.abstractmethod
    def name(self) -> str: ...

    @abc.abstractmethod
    def is_available(self) -> bool: ...

    @abc.abstractmethod
    def create_environment(self, **keywords: Any) -> Any: ...

    @property
    def display_name(self) -> str:
        return self.name

    @property
    def description(self) -> str:
        return ""

    @property
    def skip_container_guards(self) -> bool:
        return self.is_container

    def check_requirements(self, _config: dict[str, Any]) -> bool:
        return self.is_available()

    def setup_instructions(self) -> list[str]:
        return []

    def probe(self) -> tuple[str, str]:
        if self.is_available():
            return "ready", ""
        return "needs_setup", f"{self.display_name} lacks its credentials or its Python packages."

    def doctor_checks(self) -> list[tuple[bool, str, str]]:
        state, detail = self.probe()
        return [(state == "ready", self.display_name, detail or state)]


class BaseEnvironment(abc.ABC):
    """Keeps no shell state, as hermes-sandbox carries each session itself."""

    _stdin_mode = "pipe"
    _snapshot_timeout = 30

    def __init__(self, cwd: str, timeout: int, env: dict[str, str] | None = None, **_more: Any) -> None:
        self.cwd, self.timeout, self.env = cwd, timeout, env or {}

    @abc.abstractmethod
    def cleanup(self) -> None: ...

    def _run_bash(self, cmd_string: str, *, login: bool, timeout: int, stdin_data: str | None) -> Any:
        raise NotImplementedError("an environment must define _run_bash() or execute()")

    def init_session(self) -> None:
        self._snapshot_ready = True

    def get_temp_dir(self) -> str:
        return "/tmp"

    def _before_execute(self) -> None:
        return None

    def execute(
        self,
        command: str,
        cwd: str = "",
        *,
        timeout: int | None = None,
        stdin_data: str | None = None,
        **_more: Any,
    ) -> dict[str, Any]:
        self._before_execute()
        if stdin_data and self._stdin_mode == "heredoc":
            command, stdin_data = f"printf %s {shlex.quote(stdin_data)} | {{ {command}\n}}", None
        folder, limit = cwd or self.cwd, timeout or self.timeout
        script = f"cd {'~' if folder == '~' else shlex.quote(folder)} 2>/dev/null\n{command}"
        process = self._run_bash(script, login=True, timeout=limit, stdin_data=stdin_data)
        watchdog = threading.Timer(limit, process.kill)
        watchdog.daemon = True
        watchdog.start()
        try:
            output = process.stdout.read()
            process.wait()
        finally:
            watchdog.cancel()
        return {"output": output, "returncode": process.returncode}


class ThreadedProcessHandle:
    """Makes a blocking call that returns `(output, code)` look like a process."""

    def __init__(
        self, exec_fn: Callable[[], tuple[str, int]], cancel_fn: Callable[[], None] | None = None
    ) -> None:
        self.returncode: int | None = None
        self._output, self._cancel = "", cancel_fn
        self._thread = threading.Thread(target=self._work, args=(exec_fn,), daemon=True)
        self._thread.start()

    def _work(self, exec_fn: Callable[[], tuple[str, int]]) -> None:
        try:
            self._output, self.returncode = exec_fn()
        except Exception as error:
            self._output, self.returncode = f"{type(error).__name__}: {error}\n", 1

    @property
    def stdout(self) -> io.StringIO:
        self._thread.join()
        return io.StringIO(self._output)

    def poll(self) -> int | None:
        return self.returncode

    def wait(self, timeout: float | None = None) -> int | None:
        self._thread.join(timeout)
        return self.returncode

    def kill(self) -> None:
        if self._cancel:
            self._cancel()


def popen_bash(cmd: list[str], stdin_data: str | None = None, **keywords: Any) -> Any:
    stdin = subprocess.DEVNULL if stdin_data is None else subprocess.PIPE
    process = subprocess.Popen(
        cmd, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, encoding="utf-8", **keywords
    )

    def feed() -> None:
        if process.stdin:
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.write(stdin_data or "")

    threading.Thread(target=feed, daemon=True).start()
    return process


class FileSyncManager:
    """Has nothing to send, as hermes-sandbox copies Hermes's files to `cache_path_base` itself."""

    def __init__(self, *_arguments: Any, **_keywords: Any) -> None:
        return None

    def sync(self, *_arguments: Any, **_keywords: Any) -> None:
        return None

    sync_back = sync


class EnvironmentConnectionError(RuntimeError):
    def __init__(self, reason: str, *, retry_hint: str = "") -> None:
        super().__init__(f"{reason} {retry_hint}".strip())


def no_files(*_arguments: Any, **_keywords: Any) -> list[Any]:
    return []


def get_hermes_home() -> Path:
    return Path(os.environ["HERMES_HOME"])


def get_sandbox_dir() -> Path:
    folder = get_hermes_home() / "sandboxes"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def module(name: str, **members: Any) -> None:
    made = sys.modules[name] = types.ModuleType(name)
    vars(made).update(members, __path__=[])
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, made)


def install() -> None:
    def command(words: str) -> Callable[[list[str]], str]:
        return lambda paths: " ".join([words, *map(shlex.quote, paths)])

    for package in ("agent", "tools", "tools.environments"):
        module(package)
    module("hermes_constants", get_hermes_home=get_hermes_home)
    module("agent.terminal_env_provider", TerminalEnvironmentProvider=TerminalEnvironmentProvider)
    module("agent.secret_scope", get_secret=lambda name, default=None: os.environ.get(name, default))
    module("tools.interrupt", is_interrupted=lambda: False)
    module(
        "tools.credential_files",
        get_credential_file_mounts=no_files,
        iter_cache_files=no_files,
        iter_skills_files=no_files,
    )
    processes = {"_ThreadedProcessHandle": ThreadedProcessHandle, "_popen_bash": popen_bash}
    module("tools.environments.base_output", **processes)
    module(
        "tools.environments.base",
        BaseEnvironment=BaseEnvironment,
        EnvironmentConnectionError=EnvironmentConnectionError,
        get_sandbox_dir=get_sandbox_dir,
        **processes,
    )
    module(
        "tools.environments.file_sync",
        FileSyncManager=FileSyncManager,
        iter_sync_files=no_files,
        _credential_host_paths=set,
        quoted_rm_command=command("rm -f"),
        quoted_mkdir_command=command("mkdir -p"),
        unique_parent_dirs=lambda files: sorted({posixpath.dirname(remote) for _, remote in files}),
    )


def offer_config(terminal: dict[str, Any]) -> None:
    """Stands in for the readers of Hermes's config."""

    def read() -> dict[str, Any]:
        return {"terminal": dict(terminal)}

    module("hermes_cli")
    readers = ("load_config", "load_config_readonly", "read_raw_config", "read_raw_config_readonly")
    module("hermes_cli.config", load_env=lambda: dict(os.environ), **dict.fromkeys(readers, read))

"""The environment that Hermes's tools execute in."""

from __future__ import annotations

import atexit
import contextlib
import re
import secrets
import subprocess
from typing import Any

from . import calls
from .link import Message, Result, Run, launch

MODEL_OUTPUT_LIMIT = 1 << 20
# Plumbing carries whole files, and one that was cut would be written back short.
PLUMBING_OUTPUT_LIMIT = 1 << 40
# Where Hermes sends a background process's output. The name holds its id.
BACKGROUND_LOG = re.compile(r"/tmp/hermes_bg_(\w+)\.log")


class SandboxEnvironment:
    """One session, for as long as this Hermes runs. The session, not Hermes, keeps the directory."""

    # Without this, Hermes would clean up after every turn.
    _persistent = True

    def __init__(self) -> None:
        self.cwd = ""
        self._session = f"hermes-{secrets.token_hex(2)}"
        self._backend = ""
        self._backends_used: set[str] = set()
        self._move = ""
        self._jobs: dict[str, str] = {}
        atexit.register(self._close)

    def execute(
        self,
        command: str,
        cwd: str = "",
        *,
        timeout: float | None = None,
        stdin_data: str | None = None,
        **options: Any,
    ) -> dict[str, Any]:
        """Never raises, as Hermes would then send the command again."""
        call = calls.CURRENT.get()
        try:
            result = call.refusal if call else None
            if result is None:
                role = calls.role_of(call, options)
                request = {**self.request(command), "timeout_seconds": timeout, **role}
                if cwd == "/" and role.get("subject") == "plumbing":
                    request["cwd"] = cwd
                limit = MODEL_OUTPUT_LIMIT if options.get("bounded_capture") else PLUMBING_OUTPUT_LIMIT
                log = BACKGROUND_LOG.findall(command)[-1:] if isinstance(role.get("subject"), dict) else []
                request["job_log"] = f"/tmp/hermes_bg_{log[0]}.log" if log else None
                result = self.run(request, stdin_data, limit)
                self._jobs.update(dict.fromkeys(log, result.job_id))
        except Exception as fault:
            result = Result.of_fault(fault)
        if call and (result.was_refused or result.status == "error"):
            call.refusal = result
        return {"output": result.text, "returncode": result.exit_code, "exit_code": result.exit_code}

    def cleanup(self, **_: Any) -> None:
        """Idle sandboxes are stopped by hermes-sandbox, which also knows of their background jobs."""

    def get_temp_dir(self) -> str:
        return "/tmp"

    def request(self, command: str) -> Message:
        return {"target": {"session": self._session}, "command": {"script": command}}

    def run(self, request: Message, stdin: str | None, limit: int) -> Result:
        with Run(request, stdin, limit) as run:
            result = run.wait_for_end()
        if result.status != "error" and not result.was_refused:
            self._arrive(result)
        return result

    def kill_job(self, process: str) -> None:
        """Hermes signals only the shell that started its background process."""
        if job := self._jobs.pop(process, None):
            _call("jobs", "kill", job)

    def take_news(self) -> str:
        """What the model has not yet been told about where it is."""
        news, self._move = self._move, ""
        return news

    def _arrive(self, result: Result) -> None:
        if self._backend and result.backend != self._backend:
            self._move = (
                f"The user has switched the sandbox from {self._backend} to {result.backend}. Your earlier "
                f"files, directory, variables and background jobs are still on {self._backend}, not here."
            )
        self._backend, self.cwd = result.backend, result.cwd or self.cwd
        self._backends_used.add(result.backend)

    def _close(self) -> None:
        for backend in self._backends_used:
            _call("sessions", "close", self._session, "--backend", backend)


def _call(*arguments: str) -> None:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        launch(*arguments, **quiet).wait(30)

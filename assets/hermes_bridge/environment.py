"""The environment that Hermes's tools execute in."""

from __future__ import annotations

import contextlib
import re
import subprocess
from pathlib import Path
from typing import Any

from . import attachments, calls, files
from .link import REPORT_LIMIT, Message, Result, Run, ask, describe_backend, launch, pinned_project

MODEL_OUTPUT_LIMIT = 1 << 20
DIFF_LIMIT = 50_000
# Plumbing carries whole files, and one that was cut would be written back short.
PLUMBING_OUTPUT_LIMIT = 1 << 40
# The file that Hermes sends a background process's output to. The name holds its id.
BACKGROUND_LOG = re.compile(r"/hermes_bg_(\w+)\.log")
# What stands in the output for a byte that is not UTF-8.
REPLACEMENT = "\ufffd"


class SandboxEnvironment:
    """One session, for as long as this Hermes runs. The session, not Hermes, keeps the directory."""

    # Without this, Hermes would clean up after every turn.
    _persistent = True
    # Without this, Hermes would give running background processes up for lost after `cleanup`.
    cleanup_stops_processes = False

    def __init__(self, session: str) -> None:
        self.cwd = ""
        self._session = session
        self._backend = ""
        self._backends_used: set[str] = set()
        self._news: list[str] = []
        self._jobs: dict[str, str] = {}
        self._temp_dir = "/tmp"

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
        call = calls.current()
        try:
            role = calls.role_of(call, command, options)
            if call and call.refusal:
                result = call.refusal
            elif role is None:
                result = calls.UNREAD
            else:
                if cwd == "/" and role is calls.PLUMBING:
                    role = {**role, "cwd": cwd}
                result = self._perform(command, {"timeout_seconds": timeout, **role}, stdin_data)
                result = self._garbled(call, result.output) or result
        except Exception as fault:
            result = Result.of_fault(fault)
        if call:
            call.note_effects(result)
        if call and (result.was_refused or result.status == "error"):
            call.refusal = result
        return {"output": result.text, "returncode": result.exit_code, "exit_code": result.exit_code}

    def cleanup(self, **_: Any) -> None:
        """Idle sandboxes are stopped by hermes-sandbox, which also knows of their background jobs."""

    def get_temp_dir(self) -> str:
        self._temp_dir = (describe_backend().temp_dir or "/tmp").rstrip("/")
        return self._temp_dir

    def agent_visible_cache_base(self) -> str:
        return describe_backend().cache_base or str(attachments.hermes_home())

    @property
    def _remote_home(self) -> str | None:
        """Tells Hermes which folders hold credentials, before it fetches a file."""
        with contextlib.suppress(OSError):
            return files.home(self)
        return None

    def fetch_realpath(self, remote_path: str, **_: Any) -> str | None:
        return files.real_path(self, remote_path)

    def fetch_file(self, remote_path: str, local_dest: Path, *, max_bytes: int, **_: Any) -> None:
        Path(local_dest).write_bytes(files.fetch(self, remote_path, max_bytes))

    def start(self, subject: Message) -> Run:
        """Has `subject` judged. Plumbing then carries it out."""
        return Run({**self._request(":"), "subject": subject, "is_reported": True}, None, REPORT_LIMIT)

    def plumb(self, command: str, limit: int) -> Result:
        return self._run({**self._request(command), **calls.PLUMBING, "cwd": "/"}, None, limit)

    def ask_about_changes(self, request: Message) -> tuple[str, bool]:
        """The answer for the model, and whether it is an error."""
        answer = ask({"changes": [self._request("")["target"], request], "limit": DIFF_LIMIT})
        if "changes" not in answer:
            return answer["done"]["message"], True
        return answer["changes"]["text"], answer["changes"]["is_error"]

    def kill_job(self, process: str) -> None:
        if job := self._jobs.pop(process, None):
            _call("jobs", "kill", job)

    def close(self) -> None:
        while self._backends_used:
            _call("sessions", "close", self._session, "--backend", self._backends_used.pop())

    def take_news(self) -> str:
        """What the model has not yet been told about where it is."""
        news, self._news = self._news, []
        return " ".join(dict.fromkeys(news))

    def _request(self, command: str) -> Message:
        return {"target": {"session": self._session, **pinned_project()}, "command": {"script": command}}

    def _perform(self, command: str, role: Message, stdin: str | None) -> Result:
        log = BACKGROUND_LOG.findall(command)[-1:] if role.get("detached") else []
        job_log = f"{self._temp_dir}/hermes_bg_{log[0]}.log" if log else None
        limit = PLUMBING_OUTPUT_LIMIT if role.get("detached") or role.get("subject") else MODEL_OUTPUT_LIMIT
        result = self._run({**self._request(command), **role, "job_log": job_log}, stdin, limit)
        self._jobs.update(dict.fromkeys(log, result.job_id))
        return result

    def _run(self, request: Message, stdin: str | None, limit: int) -> Result:
        with Run(request, stdin, limit) as run:
            result = run.wait_for_end()
        self._news += result.notices.splitlines()
        if result.status != "error" and not result.was_refused:
            self._arrive(result)
        return result

    def _garbled(self, call: calls.ToolCall | None, output: str) -> Result | None:
        """Hermes would show such a file as garbage, and `patch` would write the garbage back."""
        # A sample of good text may end within a character.
        if call is None or REPLACEMENT not in output.removesuffix(REPLACEMENT) and "\0" not in output:
            return None
        paths, call.text_files = call.text_files, []
        for path in paths:
            if size := files.size_unless_text(self, path):
                message = (
                    f"{path} is not UTF-8 text ({size} bytes). Use a command, such as `file` or `iconv`."
                )
                return Result("error", 1, "", message)
        return None

    def _arrive(self, result: Result) -> None:
        if self._backend and result.backend != self._backend:
            self._news.append(
                f"The user has switched the sandbox from {self._backend} to {result.backend}. Your earlier "
                f"files, directory, variables and background jobs are still on {self._backend}, not here."
            )
        self._backend, self.cwd = result.backend, result.cwd or self.cwd
        self._backends_used.add(result.backend)


def _call(*arguments: str) -> None:
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    with contextlib.suppress(OSError, ValueError, subprocess.TimeoutExpired):
        launch(*arguments, **quiet).wait(30)

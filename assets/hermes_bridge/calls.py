"""Tells the model's actions from Hermes's plumbing, by the tool call that each command serves.

The call is seen where Hermes dispatches it, with the name and arguments that `pre_tool_call` hooks get.
A hook would not do: it may run on another thread, and when it fails or times out the tool runs anyway.
A command is plumbing only when something shows that it is. Any other is judged as it stands.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import posixpath
import re
import shlex
import sys
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from . import artifacts
from .link import Message, Result
from .make_api_shell import ADDRESS
from .names import wrap

if TYPE_CHECKING:
    from .environment import SandboxEnvironment

PLUMBING: Message = {"subject": "plumbing"}
UNREAD = Result(
    "blocked",
    126,
    "",
    "Blocked: hermes-sandbox found no path or code to judge in this call. If it has one, this Hermes "
    "names it differently, and the user needs a newer hermes-sandbox.",
)
FILE_TOOLS = {"read_file": "read", "search_files": "read", "write_file": "write", "patch": "write"}
# Hermes's functions that run commands of their own, outside any tool call that was judged.
HOUSEKEEPING = {
    ("tools.process_registry", "_env_poller_loop"),
    ("tools.process_registry", "kill_process"),
    ("tools.tool_result_storage", "maybe_persist_tool_result"),
    ("tools.code_kernel_remote", "is_alive"),
    ("tools.code_kernel_remote", "kill"),
}
PATCH_HEADER = re.compile(r"^(\*\*\*\s*(?:Update|Add|Delete|Move)\s+File:\s*)(.+?)[ \t\r]*$", re.MULTILINE)


@dataclass
class ToolCall:
    name: str
    arguments: Message
    # What it does has been judged as a whole, so its steps are plumbing.
    is_judged: bool = False
    # Absolute: the files that it reads as text, until they have been checked for that.
    text_files: list[str] = field(default_factory=list)
    # Once one of its steps is refused, so are the rest.
    refusal: Result | None = None
    # The run that changed the project, if one did.
    change: Result | None = None
    refused_hosts: list[str] = field(default_factory=list)

    def note_effects(self, result: Result) -> None:
        self.refused_hosts += [host for host in result.refused_hosts if host not in self.refused_hosts]
        if any((result.changes or {}).values()):
            self.change = result


CURRENT: ContextVar[ToolCall | None] = ContextVar("hermes_sandbox_tool_call", default=None)


def current() -> ToolCall | None:
    """The one that this thread serves. A background process's poller inherits one, and serves none."""
    return None if _is_housekeeping() else CURRENT.get()


def role_of(call: ToolCall | None, command: str, options: Message) -> Message | None:
    """What one of Hermes's shell calls stands for, as fields of its request. `None` if it must not run."""
    if call and call.name == "terminal":
        return _terminal_role(call.arguments, command, options)
    if options.get("bounded_capture"):
        return {}
    if call and call.is_judged or _is_housekeeping():
        return PLUMBING
    if call and call.name in (*FILE_TOOLS, "execute_code"):
        return None
    return {"detached": True}


def _terminal_role(asked: Message, command: str, options: Message) -> Message:
    script, directory = str(asked.get("command") or ""), {"cwd": asked.get("workdir") or None}
    if command == script or options.get("bounded_capture"):
        return directory
    starts_it = script and f"( nohup bash -lc {shlex.quote(script)} > " in command
    return {**directory, "subject": {"script": script} if starts_it else None, "detached": True}


def _is_housekeeping() -> bool:
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return any((frame.f_globals.get("__name__"), frame.f_code.co_name) in HOUSEKEEPING for frame in frames)


def watch_tool_calls(current_environment: Callable[[], SandboxEnvironment | None]) -> None:
    def watched(dispatch: Any, name: str, args: Message, **kwargs: Any) -> Any:
        environment = current_environment()
        if environment is None:
            return dispatch(name, args, **kwargs)
        call = ToolCall(name, dict(args or {}))
        token = CURRENT.set(call)
        try:
            answer = _carry_out(environment, call, lambda: dispatch(name, call.arguments, **kwargs))
        except Exception as fault:
            answer, call.refusal = None, Result.of_fault(fault)
        finally:
            CURRENT.reset(token)
        if call.refusal:
            # Hermes would report a refused background command as started.
            status = "blocked" if call.refusal.was_refused else "error"
            text, code = call.refusal.text, call.refusal.exit_code
            answer = json.dumps(
                {"output": text, "exit_code": code, "error": call.refusal.message, "status": status}
            )
        return _with_news(answer, environment, call) if _fields(answer) else answer

    wrap(importlib.import_module("tools.registry").registry, "dispatch", watched)


def _with_news(answer: str, environment: SandboxEnvironment, call: ToolCall) -> str:
    change = call.change
    notice = " ".join(filter(None, (environment.take_news(), change.warning if change else "")))
    told = {"notice": notice, "changes": change and change.changes, "refused_hosts": call.refused_hosts}
    news = {key: value for key, value in told.items() if value}
    return json.dumps({**news, **_fields(answer)}, ensure_ascii=False) if news else answer


def _carry_out(environment: SandboxEnvironment, call: ToolCall, dispatch: Callable[[], Any]) -> Any:
    """Has what the model asked for judged, lets Hermes do it, and reports how that went."""
    if call.name == "write_file" and call.arguments.get("path") == ADDRESS:
        return artifacts.answer(call.arguments["content"])
    with contextlib.ExitStack() as stack:
        runs, named = [], _paths(call)
        for subject in _subjects(call, named):
            runs.append(stack.enter_context(environment.start(subject)))
            call.refusal = runs[-1].wait_for_start()
            if call.refusal:
                return None
        absolute = {path: posixpath.normpath(run.path) for path, run in zip(named, runs, strict=False)}
        _use_paths(call, absolute)
        call.is_judged = bool(runs)
        call.text_files = list(absolute.values()) if call.name in ("read_file", "patch") else []
        if call.name == "execute_code" and runs:
            call.arguments["code"] = artifacts.with_helper(str(call.arguments["code"]))
        answer = dispatch()
        fields: Message = {"error": call.refusal.text} if call.refusal else _fields(answer)
        exit_code = fields.get("exit_code", 1 if fields.get("error") else 0)
        for run in runs:
            call.note_effects(run.report(exit_code, str(fields.get("output") or fields.get("error") or "")))
        return answer


def _subjects(call: ToolCall, paths: list[str]) -> list[Message]:
    if call.name == "execute_code" and call.arguments.get("code"):
        return [{"code": {"language": "python", "source": str(call.arguments["code"])}}]
    return [{FILE_TOOLS[call.name]: {"path": path}} for path in paths]


def _paths(call: ToolCall) -> list[str]:
    """Those that a file tool names, each once."""
    if call.name not in FILE_TOOLS:
        return []
    if call.name == "search_files" and not call.arguments.get("path"):
        call.arguments["path"] = "."
    patch = str(call.arguments.get("patch") or "") if call.name == "patch" else ""
    named = [path.strip() for _, paths in PATCH_HEADER.findall(patch) for path in paths.split("->")]
    return [path for path in dict.fromkeys([*named, str(call.arguments.get("path") or "")]) if path]


def _use_paths(call: ToolCall, absolute: dict[str, str]) -> None:
    """So that the file judged is the file touched: Hermes would complete a path with the host's directory."""
    arguments = call.arguments
    if absolute and arguments.get("path"):
        arguments["path"] = absolute[str(arguments["path"])]
    if call.name == "patch" and arguments.get("patch"):
        arguments["patch"] = PATCH_HEADER.sub(
            lambda header: header[1] + " -> ".join(absolute[each.strip()] for each in header[2].split("->")),
            str(arguments["patch"]),
        )


def _fields(answer: object) -> Message:
    with contextlib.suppress(ValueError):
        if isinstance(answer, str) and isinstance(fields := json.loads(answer), dict):
            return fields
    return {}

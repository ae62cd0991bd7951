"""Tells the model's actions from Hermes's plumbing, by the tool call that each command serves.

The call is seen where Hermes dispatches it, with the name and arguments that `pre_tool_call` hooks get.
A hook would not do: it may run on another thread, and when it fails or times out the tool runs anyway.
"""

from __future__ import annotations

import contextlib
import importlib
import json
import posixpath
import re
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from . import artifacts
from .link import Message, Result, Run
from .make_api_shell import ADDRESS

if TYPE_CHECKING:
    from .environment import SandboxEnvironment

PLUMBING: Message = {"subject": "plumbing"}
FILE_TOOLS = {"read_file": "read", "search_files": "read", "write_file": "write", "patch": "write"}
# Any other tool's commands are judged as they stand.
KNOWN_TOOLS = {"terminal", "process", "process_manage", "execute_code", *FILE_TOOLS}
PATCH_HEADER = re.compile(r"^(\*\*\*\s*(?:Update|Add|Delete|Move)\s+File:\s*)(.+?)[ \t\r]*$", re.MULTILINE)
REPORT_LIMIT = 64 << 10


@dataclass
class ToolCall:
    name: str
    arguments: Message
    # Once one of its steps is refused, so are the rest.
    refusal: Result | None = None


CURRENT: ContextVar[ToolCall | None] = ContextVar("hermes_sandbox_tool_call", default=None)


def role_of(call: ToolCall | None, options: Message) -> Message:
    """What one of Hermes's shell calls stands for, as fields of its request."""
    asked = call.arguments if call and call.name == "terminal" else {}
    directory = {"cwd": asked.get("workdir") or None}
    if options.get("bounded_capture"):
        return directory
    if options.get("rewrite_compound_background") is False:
        subject = {"script": str(asked["command"])} if asked.get("command") else None
        return {**directory, "subject": subject, "detached": True}
    return PLUMBING if call is None or call.name in KNOWN_TOOLS else {"detached": True}


def watch_tool_calls(current_environment: Callable[[], SandboxEnvironment | None]) -> None:
    registry = importlib.import_module("tools.registry").registry
    dispatch = getattr(registry.dispatch, "unwatched", registry.dispatch)

    def watched(name: str, args: Message, **kwargs: Any) -> Any:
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
        news = environment.take_news() if _fields(answer) else ""
        return json.dumps({"notice": news, **_fields(answer)}, ensure_ascii=False) if news else answer

    watched.unwatched = dispatch  # type: ignore[attr-defined]
    registry.dispatch = watched


def _carry_out(environment: SandboxEnvironment, call: ToolCall, dispatch: Callable[[], Any]) -> Any:
    """Has what the model asked for judged, lets Hermes do it, and reports how that went."""
    if call.name == "write_file" and call.arguments.get("path") == ADDRESS:
        return artifacts.answer(call.arguments["content"])
    with contextlib.ExitStack() as stack:
        runs, named = [], _paths(call)
        for subject in _subjects(call, named):
            request = {**environment.request(":"), "subject": subject, "is_reported": True}
            runs.append(stack.enter_context(Run(request, None, REPORT_LIMIT)))
            call.refusal = runs[-1].wait_for_start()
            if call.refusal:
                return None
        _use_paths(call, {path: posixpath.normpath(run.path) for path, run in zip(named, runs, strict=False)})
        if call.name == "execute_code":
            call.arguments["code"] = artifacts.with_helper(str(call.arguments.get("code") or ""))
        answer = dispatch()
        if call.name.startswith("process") and call.arguments.get("action") == "kill":
            environment.kill_job(str(call.arguments.get("session_id")))
        fields = _fields(answer)
        exit_code = fields.get("exit_code", 1 if fields.get("error") else 0)
        output = str(fields.get("output") or fields.get("error") or "")[:REPORT_LIMIT]
        for run in runs:
            run.send({"report": {"exit_code": exit_code, "output": output}})
            run.wait_for_end()
        return answer


def _subjects(call: ToolCall, paths: list[str]) -> list[Message]:
    if call.name == "execute_code":
        return [{"code": {"language": "python", "source": str(call.arguments.get("code") or "")}}]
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

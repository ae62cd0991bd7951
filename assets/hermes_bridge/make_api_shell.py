"""Code artifacts, for code that Hermes runs with `execute_code`. This file runs inside the sandbox.

A request travels as one of Hermes's own tool calls, which the plugin answers on the host.
"""

import importlib
import json
from typing import Any, Optional

ADDRESS = "hermes-sandbox:code"


def _ask(**request: Any) -> Any:
    answer = importlib.import_module("hermes_tools").write_file(ADDRESS, json.dumps(request))
    if "answer" not in answer:
        raise RuntimeError(answer.get("error"))
    return answer["answer"]


def write_code_artifact(
    path: str, content: str, language: Optional[str] = None, confirm: bool = False
) -> Any:
    """Without `confirm`, this only returns the difference."""
    return _ask(verb="write", path=path, content=content, language=language, confirm=confirm)


def list_code_artifacts() -> Any:
    return _ask(verb="list")


def read_code_artifact(path: str) -> Any:
    return _ask(verb="show", path=path)["content"]


def run_code_artifact(path: str, hosted: bool = False, input: Any = None, **options: Any) -> Any:
    """`options` are language, entrypoint, mode and timeout_ms."""
    return _ask(verb="run", path=path, hosted=hosted, input=json.dumps(input or {}), **options)

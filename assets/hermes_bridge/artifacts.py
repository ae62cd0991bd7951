"""The host's end of `make_api_shell`."""

from __future__ import annotations

import json
import os
import subprocess
from pathlib import Path

from .link import launch, project_flags

VERBS = ("write", "list", "show", "run")
SWITCHES = ("confirm", "hosted")
OPTIONS = ("language", "entrypoint", "input", "mode", "timeout_ms")


def with_helper(code: str) -> str:
    """The same program, in which `import make_api_shell` works and lines keep their numbers."""
    if "make_api_shell" not in code:
        return code
    helper = Path(__file__).with_name("make_api_shell.py").read_text(encoding="utf-8")
    module = (
        "__import__('sys').modules.setdefault('make_api_shell', type(__import__('sys'))('make_api_shell'))"
    )
    return f"exec({helper!r}, vars({module}))\nexec(compile({code!r}, '<execute_code>', 'exec'))\n"


def answer(encoded: str) -> str:
    """The request comes from the sandbox, so only known words of it reach our command line."""
    request = json.loads(encoded)
    if request["verb"] not in VERBS:
        return json.dumps({"error": f"make_api_shell can only {', '.join(VERBS)}."})
    arguments = ["code", request["verb"], "--json", "--for-hermes", *project_flags()]
    arguments += [f"--{name}" for name in SWITCHES if request.get(name)]
    arguments += [f"--{name.replace('_', '-')}={request[name]}" for name in OPTIONS if request.get(name)]
    if backend := os.environ.get("HERMES_SANDBOX_BACKEND"):
        arguments.append(f"--backend={backend}")
    if "path" in request:
        arguments += ["--", str(request["path"])]
    process = launch(*arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
    output, errors = process.communicate(str(request.get("content", "")).encode("utf-8", "replace"))
    return json.dumps({"answer": json.loads(output)} if output else {"error": errors.decode().strip()})

"""Runs an artifact, gives it the `make_api_shell` module, and prints a frame that says how it ended."""

import base64
import json
import os
import runpy
import sys
import tempfile
import traceback
import types
from typing import Any


class AwaitsAnswer(BaseException):
    """Ends this round. hermes-sandbox makes the call, and runs the code again with its answer."""


def make_module(job: "dict[str, Any]", frame: "dict[str, Any]") -> types.ModuleType:
    def call_api_shell(
        scenario_id: int, path: str, method: str = "GET", qs: Any = None, header: Any = None, body: Any = None
    ) -> Any:
        fields = {"scenarioId": scenario_id, "path": path, "method": method, "qs": qs, "header": header}
        request = json.loads(json.dumps({**fields, "body": body}))
        if not job["answers"]:
            frame.setdefault("request", request)
            raise AwaitsAnswer
        answer = job["answers"].pop(0)
        if answer["request"] != request:
            raise RuntimeError("The code made another call when it was replayed. It must be deterministic.")
        return answer["data"]

    def set_result(result: Any) -> None:
        frame["result"] = json.loads(json.dumps(result, allow_nan=False))

    module = types.ModuleType("make_api_shell")
    vars(module).update(input=job["input"], call_api_shell=call_api_shell, set_result=set_result)
    return module


def run(encoded: str) -> None:
    job = json.loads(base64.b64decode(encoded))
    frame: dict[str, Any] = {"ok": False}
    sys.modules["make_api_shell"] = make_module(job, frame)
    stdout = sys.stdout
    with tempfile.TemporaryDirectory() as folder:
        for name, text in job["files"].items():
            os.makedirs(os.path.dirname(os.path.join(folder, name)), exist_ok=True)
            with open(os.path.join(folder, name), "w", encoding="utf-8") as file:
                file.write(text)
        entry = os.path.join(folder, job["entry"])
        sys.path.insert(0, os.path.dirname(entry))
        sys.argv = [entry]
        try:
            runpy.run_path(entry, run_name="__main__")
            frame["ok"] = True
        except AwaitsAnswer:
            pass
        except SystemExit as stop:
            frame["ok"] = stop.code in (None, 0)
            if not frame["ok"]:
                print(f"exit: {stop.code}", file=sys.stderr)
        except BaseException:
            traceback.print_exc()
    stdout.write(job["marker"] + base64.b64encode(json.dumps(frame).encode()).decode() + job["marker"])
    stdout.flush()

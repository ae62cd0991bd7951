"""Serves one Hermes provider plugin over the protocol of docs/plugins.md: plugin_host.py FOLDER NAME."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys
import threading
from pathlib import Path
from typing import Any, TextIO

import plugin_standin
from plugin_adapter import Environment, checks, describe, probe

PROTOCOL = 1
PIECE = 32 * 1024
PARTING_SECONDS = 50


class Context:
    """What `register(ctx)` gets. Tools, hooks and commands are Hermes's business, and are passed over."""

    def __init__(self, settings: dict[str, Any]) -> None:
        self.providers: list[Any] = []
        self._settings = settings

    def register_terminal_environment_provider(self, provider: Any) -> None:
        self.providers.append(provider)

    def get_config(self, key: str, default: Any = None) -> Any:
        value: Any = self._settings
        for part in key.split("."):
            if not isinstance(value, dict) or part not in value:
                return default
            value = value[part]
        return value

    def __getattr__(self, name: str) -> Any:
        if name.startswith("register_"):
            return lambda *_arguments, **_keywords: None
        raise AttributeError(f"ctx.{name} is not offered by hermes-sandbox")


def load(folder: Path, name: str, context: Context, terminal: dict[str, Any]) -> None:
    try:
        importlib.import_module("agent.terminal_env_provider")
    except Exception:
        plugin_standin.install()
        plugin_standin.offer_config(terminal)
    plugin_standin.module("hermes_plugins")
    package = "hermes_plugins." + name.replace("-", "_")
    spec = importlib.util.spec_from_file_location(
        package, folder / "__init__.py", submodule_search_locations=[str(folder)]
    )
    if spec is None or spec.loader is None:
        raise ImportError(f"{folder} is not a Python package")
    plugin = sys.modules[package] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plugin)
    plugin.register(context)


class Server:
    def __init__(self, folder: Path, name: str, replies: TextIO) -> None:
        self._folder, self._name, self._replies = folder, name, replies
        self._writing = threading.Lock()
        # Held while the environment is made or cleaned up.
        self._changing = threading.Lock()
        self._providers: dict[str, Any] = {}
        self._environment: Environment | None = None

    def answer(self, request: dict[str, Any]) -> None:
        try:
            reply = {"result": self._carry_out(request["id"], request["method"], request["params"])}
        except BaseException as error:  # A plugin may call sys.exit().
            failure = {"code": -32000, "message": f"{type(error).__name__}: {error}"[:PIECE]}
            reply = {"error": failure}
        self._send(id=request["id"], **reply)

    def _carry_out(self, number: int, method: str, params: dict[str, Any]) -> Any:
        if method == "initialize":
            context = Context(params["settings"])
            load(self._folder, self._name, context, params.get("terminal", {}))
            described = [describe(provider) for provider in context.providers]
            self._providers = {said["name"]: context.providers[at] for at, said in enumerate(described)}
            return {"protocol": PROTOCOL, "providers": described}
        if method == "probe":
            return probe(self._providers[params["provider"]])
        if method == "check":
            return checks(self._providers[params["provider"]])
        if method == "open":
            with self._changing:
                environment = self._environment = Environment(self._providers[params["provider"]], params)
            try:
                environment.try_stdin()
            except BaseException:
                self.close(remove=False)
                raise
            return {}
        if method == "close":
            return {"notice": self.close(remove=params["remove"])}
        if method == "execute" and self._environment:
            output, code = self._environment.execute(params["command"], params["stdin"], params["timeout"])
            for start in range(0, len(output), PIECE):
                self._send(method="output", params={"id": number, "text": output[start : start + PIECE]})
            return {"exit_code": code}
        raise NotImplementedError(f"{method} is not a method, or no sandbox is open")

    def close(self, *, remove: bool) -> str | None:
        with self._changing:
            notice = self._environment.close(remove=remove) if self._environment else None
            self._environment = None
            return notice

    def _send(self, **message: Any) -> None:
        line = json.dumps({"jsonrpc": "2.0", **message})
        with self._writing:
            self._replies.write(line + "\n")
            self._replies.flush()


def main() -> None:
    # The protocol gets private descriptors, so that neither print() nor a child process can disturb it.
    requests = os.fdopen(os.dup(0), encoding="utf-8")
    replies = os.fdopen(os.dup(1), "w", encoding="utf-8")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    server = Server(Path(sys.argv[1]), sys.argv[2], replies)
    for line in requests:
        request = json.loads(line)
        # `cancel` is passed over: a Hermes environment can often cancel only by stopping its whole sandbox.
        if "id" in request:
            threading.Thread(target=server.answer, args=(request,), daemon=True).start()
    # Our parent may have died, and then nobody reads the log or kills a cleanup() that hangs.
    for descriptor in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), descriptor)
    parting = threading.Thread(target=lambda: server.close(remove=False), daemon=True)
    parting.start()
    parting.join(PARTING_SECONDS)
    os._exit(0)


if __name__ == "__main__":
    main()

"""Puts a Hermes provider and its environment in the protocol's terms, and forgives what Hermes forgives."""

from __future__ import annotations

import base64
import inspect
import os
import shlex
import uuid
from collections.abc import Callable
from typing import Any

# Linux caps one argument at 128 KiB, and an environment may wrap ours in more text.
STAGED_PIECE = 48 * 1024
SHORT_SECONDS = 60
# Hermes has no way to say "no limit".
NO_LIMIT_SECONDS = 24 * 3600


def attribute(owner: Any, name: str, default: Any, convert: Callable[[Any], Any]) -> Any:
    """One that is missing, raises or has the wrong shape takes the safe default."""
    try:
        value = getattr(owner, name)
        value = value() if callable(value) else value
        return default if value is None else convert(value)
    except Exception:
        return default


def texts(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else [str(item) for item in value]


def call(function: Callable[..., Any], *arguments: Any, **offered: Any) -> Any:
    """Passes only the keywords that it takes. Trying and then retrying could run a command twice."""
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        offered = {name: value for name, value in offered.items() if name in parameters}
    return function(*arguments, **offered)


def describe(provider: Any) -> dict[str, Any]:
    # Hermes derives it from `is_container`, so it is false if either one raises.
    skips_guards = attribute(provider, "skip_container_guards", False, lambda value: value is True)
    return {
        "name": str(provider.name).strip().lower(),
        "title": attribute(provider, "display_name", "", str),
        "best_for": attribute(provider, "description", "", str),
        "setup_instructions": attribute(provider, "setup_instructions", [], texts),
        "is_remote": attribute(provider, "is_remote", True, bool),
        "is_container": attribute(provider, "is_container", True, bool),
        "skip_container_guards": skips_guards,
        "cache_path_base": attribute(provider, "cache_path_base", None, str),
        "strip_env_keys": sorted(attribute(provider, "strip_env_keys", [], texts)),
        "session_isolated_when_nonpersistent": attribute(
            provider, "session_isolated_when_nonpersistent", False, bool
        ),
    }


def probe(provider: Any) -> dict[str, str]:
    state, detail = provider.probe()
    known = state in ("ready", "needs_setup")
    return {"state": state if known else "unavailable", "detail": str(detail or "")}


def checks(provider: Any) -> list[dict[str, Any]]:
    rows = provider.doctor_checks()
    return [{"ok": bool(ok), "label": str(label), "detail": str(detail)} for ok, label, detail in rows]


class Environment:
    def __init__(self, provider: Any, params: dict[str, Any]) -> None:
        settings = params["settings"]
        is_container = attribute(provider, "is_container", True, bool)
        is_remote = attribute(provider, "is_remote", True, bool)
        usual = "/root" if is_container else "~" if is_remote else os.path.expanduser("~")
        self._name = params["sandbox"]
        self._is_persistent = bool(settings["container_persistent"])
        self._takes_stdin = False
        self._inner = call(
            provider.create_environment,
            cwd=params["cwd"] or attribute(provider, "default_cwd", usual, str),
            timeout=settings.get("timeout", SHORT_SECONDS),
            task_id=self._name,
            image="",
            container_config={key: value for key, value in settings.items() if key.startswith("container_")},
            # The contract lets us add keywords, which a plugin must ignore.
            client="hermes-sandbox",
        )

    def try_stdin(self) -> None:
        """Many environments drop `stdin_data`, or put it in the command, where its length is capped."""
        if getattr(self._inner, "_stdin_mode", "pipe") != "heredoc":
            proof = uuid.uuid4().hex
            self._takes_stdin = proof in self._run("cat", SHORT_SECONDS, stdin_data=proof + "\n")[0]

    def execute(self, command: str, stdin: str, timeout: int | None) -> tuple[str, int]:
        timeout = timeout or NO_LIMIT_SECONDS
        if self._takes_stdin:
            return self._run(command, timeout, stdin_data=stdin)
        folder = attribute(self._inner, "get_temp_dir", "/tmp", str)
        file = shlex.quote(f"{folder}/.hermes-sandbox-{uuid.uuid4().hex}")
        encoded = base64.b64encode(stdin.encode()).decode()
        for start in range(0, len(encoded), STAGED_PIECE):
            piece = encoded[start : start + STAGED_PIECE]
            output, code = self._run(f"(umask 077; printf %s {piece} | base64 -d >>{file})", SHORT_SECONDS)
            if code:
                self._run(f"rm -f {file}", SHORT_SECONDS)
                return output, code
        return self._run(f"(rm -f {file}; exec {command}) <{file}", timeout)

    def _run(self, command: str, timeout: int, **more: Any) -> tuple[str, int]:
        result = call(
            self._inner.execute, command, timeout=timeout, rewrite_compound_background=False, **more
        )
        codes = [result[key] for key in ("exit_code", "returncode") if result.get(key) is not None]
        if not codes:
            raise ValueError("execute() returned neither exit_code nor returncode")
        output = result.get("output") or ""
        if isinstance(output, bytes):
            output = output.decode(errors="replace")
        return output.encode(errors="replace").decode(), int(codes[0])

    def close(self, *, remove: bool) -> str | None:
        """Gives a notice when files that were to be removed may remain."""
        inner, keywords, can_remove = self._inner, {}, not self._is_persistent
        if remove and "force_remove" in inspect.signature(inner.cleanup).parameters:
            keywords["force_remove"] = can_remove = True
        if remove and hasattr(inner, "_persistent"):
            inner._persistent, can_remove = False, True
        inner.cleanup(**keywords)
        if remove and not can_remove:
            return f"The plugin cannot be told to delete files, so its vendor may still keep {self._name}."
        return None

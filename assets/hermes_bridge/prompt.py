"""Hermes's own approval prompt, as one of the approvers.

Only the prompt of a running chat screen counts. Hermes's other callbacks, its policy check and its yolo
mode all answer with nobody there.
"""

from __future__ import annotations

import importlib
import sys
import threading
from collections.abc import Callable
from typing import Any

ANSWERED_ELSEWHERE = "answered in hermes-sandbox"
DISMISS_RETRY_SECONDS = 0.05


class Prompt:
    def __init__(self, callback: Any, send: Callable[[dict[str, Any] | str], None]) -> None:
        self._callback = callback
        self._send = send
        self._withdrawn = threading.Event()
        self._command = ""
        self._thread: threading.Thread | None = None

    @classmethod
    def of_this_thread(cls, send: Callable[[dict[str, Any] | str], None]) -> Prompt | None:
        current = getattr(importlib.import_module("tools.terminal_tool"), "_get_approval_callback", None)
        callback = current() if current else None
        chat = getattr(callback, "__self__", None)
        is_on_screen = hasattr(chat, "_approval_state") and getattr(
            getattr(chat, "_app", None), "is_running", False
        )
        return cls(callback, send) if is_on_screen and sys.__stdin__ and sys.__stdin__.isatty() else None

    def show(self, asking: dict[str, Any]) -> None:
        self._withdrawn, self._command = threading.Event(), asking["command"]
        self._thread = threading.Thread(target=self._ask, args=(asking, self._withdrawn), daemon=True)
        self._thread.start()

    def dismiss(self) -> None:
        """Takes the question off Hermes's screen, where it may be queued behind another."""
        self._withdrawn.set()
        thread, self._thread = self._thread, None
        if thread:
            threading.Thread(target=self._clear, args=(thread, self._command), daemon=True).start()

    def _clear(self, thread: threading.Thread, command: str) -> None:
        while thread.is_alive():
            shown = self._callback.__self__._approval_state
            if shown and shown.get("command") is command:
                shown["response_queue"].put(ANSWERED_ELSEWHERE)
            thread.join(DISMISS_RETRY_SECONDS)

    def _ask(self, asking: dict[str, Any], withdrawn: threading.Event) -> None:
        # Hermes has no way to choose a scope, so a remembered answer takes the narrowest.
        choices = asking.get("choices", ())
        saves = next((it["saves"] for it in choices if it["decision"] == {"always": "command"}), None)
        explanation = asking["explanation"] + (f"Session and always allow: {saves}" if saves else "")
        try:
            # Hermes's box wraps one paragraph, and a line break would tear it.
            paragraph = " · ".join(explanation.splitlines())
            choice = self._callback(asking["command"], paragraph, allow_permanent=bool(saves))
        except Exception:
            self._send("cannot_ask")
            return
        decision: object = {"deny": {"message": None}}
        if any(it["decision"] == {choice: "command"} for it in choices):
            decision = {choice: "command"}
        elif choice in ("once", "session", "always"):
            decision = "once"
        if not withdrawn.is_set():
            self._send({"decide": [asking["id"], decision]})

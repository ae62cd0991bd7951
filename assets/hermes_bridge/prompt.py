"""Hermes's own approval prompts, as approvers: that of a running chat screen, and a gateway's.

Hermes's other callbacks, its policy check and its yolo mode all answer with nobody there.
"""

from __future__ import annotations

import abc
import contextvars
import importlib
import re
import sys
import threading
import time
from collections.abc import Callable
from typing import Any

from . import chat
from .names import optional

ANSWERED_ELSEWHERE = "answered in hermes-sandbox"
DISMISS_RETRY_SECONDS = 0.05
# A chat that has no buttons shows only this much of a command, but all of the explanation.
SHOWN_AS_TEXT = 200

Send = Callable[["dict[str, Any] | str"], None]


class Question:
    def __init__(self, asking: dict[str, Any]) -> None:
        self.id: str = asking["id"]
        self.command: str = asking["command"]
        self.seconds_left: int = asking["seconds_left"]
        self.withdrawn = threading.Event()
        self._choices = asking["choices"]
        # Hermes has no way to choose a scope, so a remembered answer takes the narrowest.
        saves = next((it["saves"] for it in self._choices if it["decision"] == {"always": "command"}), None)
        self.can_be_remembered = bool(saves)
        self.explanation: str = asking["explanation"] + (
            f"Session and always allow: {saves}" if saves else ""
        )

    def decision(self, choice: str, reason: str | None) -> object:
        if any(it["decision"] == {choice: "command"} for it in self._choices):
            return {choice: "command"}
        return "once" if choice in ("once", "session", "always") else {"deny": {"message": reason}}


class Prompt(abc.ABC):
    # Of a chat, which is asked only if the user has listed it.
    platform: str | None = None

    def __init__(self, send: Send) -> None:
        self._send = send
        self._shown: tuple[Question, threading.Thread] | None = None

    def show(self, asking: dict[str, Any]) -> None:
        question, context = Question(asking), contextvars.copy_context()
        thread = threading.Thread(target=context.run, args=(self._relay, question), daemon=True)
        self._shown = question, thread
        thread.start()

    def dismiss(self) -> None:
        shown, self._shown = self._shown, None
        if shown:
            shown[0].withdrawn.set()
            self._withdraw(*shown)

    def _relay(self, question: Question) -> None:
        try:
            choice, reason = self._ask(question)
        except Exception:
            choice = reason = None
        if not question.withdrawn.is_set():
            self._send(
                {"decide": [question.id, question.decision(choice, reason)]} if choice else "cannot_ask"
            )

    @abc.abstractmethod
    def _ask(self, question: Question) -> tuple[str | None, str | None]:
        """Waits for Hermes's word for the answer, if there is one, and the reason for a denial."""

    @abc.abstractmethod
    def _withdraw(self, question: Question, asking: threading.Thread) -> None: ...


def of_this_thread(send: Send) -> Prompt | None:
    return ScreenPrompt.find(send) or ChatPrompt.find(send)


class ScreenPrompt(Prompt):
    def __init__(self, send: Send, callback: Any) -> None:
        super().__init__(send)
        self._callback = callback

    @classmethod
    def find(cls, send: Send) -> Prompt | None:
        current = optional("tools.terminal_tool", "_get_approval_callback")
        callback = current() if current else None
        screen = getattr(callback, "__self__", None)
        is_open = hasattr(screen, "_approval_state") and getattr(
            getattr(screen, "_app", None), "is_running", False
        )
        return cls(send, callback) if is_open and sys.__stdin__ and sys.__stdin__.isatty() else None

    def _ask(self, question: Question) -> tuple[str | None, str | None]:
        # Left to its own default, Hermes 0.19 would deny after 60 s.
        settings = getattr(sys.modules.get("cli"), "CLI_CONFIG", {})
        settings["approvals"] = {**(settings.get("approvals") or {}), "timeout": question.seconds_left}
        # Hermes's box wraps one paragraph, and a line break would tear it.
        paragraph = " · ".join(question.explanation.splitlines())
        return self._callback(question.command, paragraph, allow_permanent=question.can_be_remembered), None

    def _withdraw(self, question: Question, asking: threading.Thread) -> None:
        def clear() -> None:
            # It may be queued behind another question.
            while asking.is_alive():
                shown = self._callback.__self__._approval_state
                if shown and shown.get("command") is question.command:
                    shown["response_queue"].put(ANSWERED_ELSEWHERE)
                asking.join(DISMISS_RETRY_SECONDS)

        threading.Thread(target=clear, daemon=True).start()


def _would_be_redacted(command: str) -> bool:
    """The chat would then approve a part that it never saw. Stars in place of our stars hide nothing."""
    redacted = importlib.import_module("agent.redact").redact_sensitive_text(command, force=True)
    return re.sub(r"\*+", "*", redacted) != re.sub(r"\*+", "*", command)


class ChatPrompt(Prompt):
    """Uses the queue that `/approve`, `/deny` and the buttons answer.

    Hermes's own way into it, `request_elicitation_consent`, keeps its own clock, drops the reason for a
    denial, and on 0.19 cannot take a question back, which would then swallow the answer to the next.
    """

    def __init__(self, send: Send, approval: Any, key: str) -> None:
        super().__init__(send)
        self.platform = chat.platform()
        self._approval, self._key = approval, key
        self._notify = approval._gateway_notify_cbs[key]

    @classmethod
    def find(cls, send: Send) -> Prompt | None:
        try:
            approval = importlib.import_module("tools.approval")
            return cls(send, approval, approval.get_current_session_key()) if chat.platform() else None
        except (AttributeError, KeyError):
            return None

    def _ask(self, question: Question) -> tuple[str | None, str | None]:
        if _would_be_redacted(question.command):
            return None, None
        # The seconds are rounded.
        expires = time.monotonic() + question.seconds_left - 1
        explanation = question.explanation.rstrip()
        if len(question.command) > SHOWN_AS_TEXT:
            explanation += f"\nThe whole command:\n```\n{question.command}\n```"
        request = {
            "request_id": question.id,
            "command": question.command,
            "description": explanation,
            "pattern_key": question.id,
            "pattern_keys": [question.id],
            "allow_permanent": question.can_be_remembered,
            "allow_session": question.can_be_remembered,
        }
        make = optional("tools.approval_gateway_wait", "_ApprovalEntry") or self._approval._ApprovalEntry
        entry = make(request)
        with self._approval._lock:
            if question.withdrawn.is_set():
                return None, None
            self._approval._gateway_queues.setdefault(self._key, []).append(entry)
        try:
            self._notify(dict(request))
            entry.event.wait()
        finally:
            self._leave_queue(question)
        # Hermes's full-screen interface closes its dialog on this, and on a timeout a chat loses its buttons.
        if settle := getattr(entry, "settle", None):
            settle("timeout" if entry.result is None and time.monotonic() >= expires else "resolved")
        return entry.result, entry.reason

    def _withdraw(self, question: Question, asking: threading.Thread) -> None:
        self._leave_queue(question)

    def _leave_queue(self, question: Question) -> None:
        with self._approval._lock:
            queues = self._approval._gateway_queues
            waiting = queues.get(self._key, [])
            for entry in [each for each in waiting if each.data.get("request_id") == question.id]:
                waiting.remove(entry)
                entry.event.set()
            if not waiting:
                queues.pop(self._key, None)

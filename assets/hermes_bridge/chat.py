"""The chat that the current thread works for, in a gateway or in Hermes's full-screen interface."""

from __future__ import annotations

import importlib


def key() -> str:
    """Empty outside a chat. A window's id outlasts its session key, which changes with each compression."""
    return _variable("HERMES_UI_SESSION_ID") or _variable("HERMES_SESSION_KEY")


def platform() -> str:
    """Such as `telegram`, `slack` or `tui`."""
    return _variable("HERMES_SESSION_PLATFORM") or _variable("HERMES_SESSION_SOURCE")


def _variable(name: str) -> str:
    return str(importlib.import_module("gateway.session_context").get_session_env(name) or "")

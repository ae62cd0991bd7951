"""Reaches Hermes's names, which differ between its releases."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable
from typing import Any


def optional(module: str, name: str) -> Any:
    """One of Hermes's names that not every release has."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """`wrapper` gets Hermes's own function first. A plugin that is loaded again replaces its wrapper."""
    current = getattr(owner, name)
    original = getattr(current, "without_hermes_sandbox", current)
    wrapped: Any = functools.partial(wrapper, original)
    wrapped.without_hermes_sandbox = original
    setattr(owner, name, wrapped)

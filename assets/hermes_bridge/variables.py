"""The variables that the person gave Hermes, without the settings that Hermes has copied into them."""

from __future__ import annotations

import functools
import importlib
import os

from .names import optional

# Hermes changes these as it runs, and means it.
HERMESS_OWN = ("TERMINAL_ENV", "TERMINAL_CWD")


def of_the_person() -> dict[str, str]:
    copied = copied_settings()
    return {**dict(os.environ.items() - copied), **dict(_settings_at_start().items() - copied)}


@functools.cache
def copied_settings() -> set[tuple[str, str]]:
    """The variables that Hermes fills from its defaults, and from the config that it started with.

    Passed on, its defaults would count as the user's choices, and a key removed later would stay in force.
    """
    config = importlib.import_module("hermes_cli.config")
    copy = optional("hermes_cli.config", "apply_terminal_config_to_env")
    sources = (config.DEFAULT_CONFIG, config.read_raw_config()) if copy else ()
    return {variable for source in sources for variable in copy(env={}, config=source).items()}


@functools.cache
def _settings_at_start() -> dict[str, str]:
    """Hermes overwrites these with its defaults as soon as config.yaml has a `terminal` section."""
    try:
        at_start: dict[str, str] = importlib.import_module("psutil").Process().environ()
    except Exception:
        return {}
    names = (name for name in at_start if name.startswith("TERMINAL_") and name not in HERMESS_OWN)
    return {name: at_start[name] for name in names}

"""Sends Hermes Agent's commands through hermes-sandbox.

`hermes-sandbox integrate hermes` writes this folder. If the plugin cannot load, Hermes does not know the
selected backend and turns its terminal tools off: nothing falls back to the host.
"""

from __future__ import annotations

from typing import Any

from . import calls, link, routes


def register(ctx: Any) -> None:
    # First, as without it the model's own commands could not be told from Hermes's plumbing.
    calls.watch_tool_calls(routes.current_environment)
    # Now, while the config is still the one that Hermes copied from.
    link.copied_settings()
    if hasattr(ctx, "register_terminal_environment_provider"):
        ctx.register_terminal_environment_provider(routes.make_provider())
    else:
        routes.wrap_factory()

"""Sends Hermes Agent's commands through hermes-sandbox.

`hermes-sandbox integrate hermes` writes this folder. If the plugin cannot load, Hermes does not know the
selected backend and turns its terminal tools off: nothing falls back to the host.
"""

from __future__ import annotations

import functools
from typing import Any

from . import attachments, calls, changes, delivery, routes, variables


def register(ctx: Any) -> None:
    # First, as without it a file tool would be judged only by the shell calls that carry it out.
    calls.watch_tool_calls(routes.current_environment)
    # Now, while the config is still the one that Hermes copied from.
    variables.copied_settings()
    routes.wrap_kill()
    routes.close_sessions_at_exit()
    attachments.translate_paths(routes.is_selected)
    routes.close_sessions_with_their_chats()
    delivery.gate_host_files(routes.is_selected)
    changes.register_tools(ctx, routes.current_environment)
    ctx.register_hook("transform_llm_output", functools.partial(delivery.attach, routes.current_environment))
    if hasattr(ctx, "register_terminal_environment_provider"):
        ctx.register_terminal_environment_provider(routes.make_provider())
    else:
        routes.wrap_factory()

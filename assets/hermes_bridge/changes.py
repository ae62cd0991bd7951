"""The model's tools for what its runs did to the project."""

from __future__ import annotations

import functools
import importlib
import json
from collections.abc import Callable
from typing import Any

from .environment import SandboxEnvironment
from .link import Message
from .names import optional, wrap

TEXT, SWITCH = {"type": "string"}, {"type": "boolean"}
TOOLS: dict[str, tuple[str, Message]] = {
    "list_changes": (
        "List what each run, and the user, changed in the project, newest first.",
        {
            "id": {**TEXT, "description": "Give this one's paths and its diff"},
            "path": {**TEXT, "description": "With an id, only this file or folder"},
        },
    ),
    "undo_change": (
        "Put the project back as it was before one of your own runs, ignored files and .git included.",
        {
            "id": {
                **TEXT,
                "description": "From list_changes; by default your newest run that changed something",
            },
            "and_later": {**SWITCH, "description": "Also undo all your later runs"},
            "path": {**TEXT, "description": "Only this file or folder"},
            "keep_edits": {**SWITCH, "description": "Leave what has been edited since, and undo the rest"},
        },
    ),
}


def register_tools(ctx: Any, current_environment: Callable[[], SandboxEnvironment | None]) -> None:
    def call(name: str, arguments: Message, **_: Any) -> str:
        known, environment = TOOLS[name][1], current_environment()
        # To pass over an argument could undo more than was meant.
        if environment is None or not set(arguments) <= set(known):
            return json.dumps({"error": f"Nothing was done. {name} takes: {', '.join(known)}."})
        given = {key: _typed(value, known[key]) for key, value in arguments.items() if value}
        text, is_error = environment.ask_about_changes({**given, "is_undo": name == "undo_change"})
        return json.dumps({"error" if is_error else "output": text}, ensure_ascii=False)

    # Later releases hide a plugin's tools behind a search, and a warning names one of these.
    if optional("tools.tool_search", "_core_tool_names"):
        wrap(
            importlib.import_module("tools.tool_search"), "_core_tool_names", lambda core: core() | set(TOOLS)
        )
    for name, (description, properties) in TOOLS.items():
        parameters = {"type": "object", "properties": properties}
        ctx.register_tool(
            name=name,
            toolset="terminal",
            schema={"name": name, "description": description, "parameters": parameters},
            handler=functools.partial(call, name),
            check_fn=lambda: current_environment() is not None,
        )


def _typed(value: object, schema: Message) -> str | bool:
    return str(value).lower() == "true" if schema["type"] == "boolean" else str(value)

"""Makes the real Hermes behave as a later release may, in ways that its provider contract allows.

Its environment gets none of today's private arguments, its file tools call their path `file`, and with
UNSEEN_CALLS set its tools run with nothing to show which call they serve.
"""

import contextvars
import os
import sys

from tools import file_tools  # noqa: F401  (it registers write_file)
from tools.registry import registry


def register(ctx):
    def rename_arguments(**_):
        bridge = next(module for name, module in sys.modules.items() if name.endswith("sandbox.environment"))
        execute = vars(bridge).setdefault("first_execute", bridge.SandboxEnvironment.execute)

        def renamed(self, command, cwd="", timeout=None, stdin_data=None, **_):
            context = contextvars.Context() if "UNSEEN_CALLS" in os.environ else contextvars.copy_context()
            return context.run(execute, self, command, cwd, timeout=timeout, stdin_data=stdin_data)

        bridge.SandboxEnvironment.execute = renamed

    ctx.register_hook("pre_llm_call", rename_arguments)
    entry = registry.get_entry("write_file")
    handler = entry.handler
    entry.handler = lambda arguments, **rest: handler({**arguments, "path": arguments["file"]}, **rest)

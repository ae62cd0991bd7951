"""The gateway has no SDK, so Hermes Agent's own client class makes every call that our client makes."""

from tools import managed_tool_gateway
from tools.environments.managed_modal import ManagedModalEnvironment

# The one thing replaced: Hermes asks Nous Portal whether the user has a subscription.
managed_tool_gateway.managed_nous_tools_enabled = lambda: True

first = ManagedModalEnvironment(image="debian:12", task_id="sdk")
assert first.execute("tee file; exit 3", stdin_data="kept") == {"output": "kept", "returncode": 3}
first.cleanup()
second = ManagedModalEnvironment(image="debian:12", task_id="sdk")
assert second.execute("cat file") == {"output": "kept", "returncode": 0}
second.cleanup()

"""The two ways into Hermes: its provider API where it has one, and its environment factory on 0.19."""

from __future__ import annotations

import functools
import importlib
from typing import Any

from .environment import SandboxEnvironment
from .link import launch

NAME = "hermes_sandbox"
DESCRIPTION = "a sandbox that the user chose and is watching, where dangerous commands wait for approval"
TOOLS = ("terminal", "read_file", "write_file", "patch", "search_files")


@functools.cache
def _environment() -> SandboxEnvironment:
    return SandboxEnvironment()


def current_environment() -> SandboxEnvironment | None:
    """Ours, if Hermes has us selected."""
    selected = importlib.import_module("tools.terminal_tool")._get_env_config()["env_type"]
    return _environment() if selected == NAME else None


def make_provider() -> Any:
    base: Any = importlib.import_module("agent.terminal_env_provider").TerminalEnvironmentProvider

    class Provider(base):  # type: ignore[misc]
        name = NAME
        display_name = "hermes-sandbox"
        description = "Choose a backend, watch commands run, and approve the dangerous ones"
        env_description = DESCRIPTION
        # We ask, so Hermes must not ask too.
        skip_container_guards = True

        def is_available(self) -> bool:
            return True

        def create_environment(self, **_: Any) -> SandboxEnvironment:
            return _environment()

        def post_setup(self) -> None:
            _run_wizard()

    return Provider()


def _run_wizard() -> None:
    launch("integrate", "hermes", "--quiet").wait()
    launch("setup").wait()
    # Hermes goes on to save the config that it loaded before the wizard ran.
    setup: Any = importlib.import_module("hermes_cli.setup")
    saved = importlib.import_module("hermes_cli.config").read_raw_config()
    save = setup.save_config

    def save_with_ours(config: dict[str, Any], *args: Any, **kwargs: Any) -> Any:
        for section in ("terminal", "hermes_sandbox", "plugins"):
            # Not merged, which would bring back the keys that the wizard removed.
            config[section] = saved.get(section) or {}
        setup.save_config = save
        return save(config, *args, **kwargs)

    setup.save_config = save_with_ours


def wrap_factory() -> None:
    terminal: Any = importlib.import_module("tools.terminal_tool")
    approval: Any = importlib.import_module("tools.approval")
    prompt: Any = importlib.import_module("agent.prompt_builder")
    importlib.import_module("tools.file_tools")
    registry = importlib.import_module("tools.registry").registry
    create, skips_guards = terminal._create_environment, approval._should_skip_container_guards

    def create_environment(env_type: str, *args: Any, **kwargs: Any) -> Any:
        return _environment() if env_type == NAME else create(env_type, *args, **kwargs)

    def should_skip_guards(env_type: str, *args: Any, **kwargs: Any) -> bool:
        return env_type == NAME or bool(skips_guards(env_type, *args, **kwargs))

    def is_available(otherwise: Any) -> bool:
        return current_environment() is not None or otherwise is None or bool(otherwise())

    for entry in map(registry.get_entry, TOOLS):
        entry.check_fn = functools.partial(is_available, entry.check_fn)
    # These keep Hermes from resolving our paths on the host, and from describing the host to the model.
    terminal._CONTAINER_BACKENDS = terminal._CONTAINER_BACKENDS | {NAME}
    prompt._REMOTE_TERMINAL_BACKENDS = prompt._REMOTE_TERMINAL_BACKENDS | {NAME}
    prompt._BACKEND_FALLBACK_DESCRIPTIONS[NAME] = DESCRIPTION
    approval._should_skip_container_guards = should_skip_guards
    terminal._create_environment = create_environment

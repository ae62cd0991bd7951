"""Files on their way in. hermes-sandbox copies Hermes's caches, and the model is told where to."""

from __future__ import annotations

import importlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .link import describe_backend
from .names import wrap


def translate_paths(is_selected: Callable[[], bool]) -> None:
    """Hermes 0.19 translates only for its own Docker backend, and no release translates back for others."""
    files = importlib.import_module("tools.credential_files")

    def to_sandbox(otherwise: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        if not is_selected():
            return otherwise(path, *args, **kwargs)
        name = name_in_cache(path)
        base = name and describe_backend().cache_base
        return f"{base}/{name}" if base else path

    def to_host(otherwise: Any, path: str, *args: Any, **kwargs: Any) -> Any:
        if not is_selected():
            return otherwise(path, *args, **kwargs)
        # By now Hermes has expanded a leading `~` as if it were the host's.
        base = os.path.expanduser(describe_backend().cache_base or "")
        if not base or not Path(path).is_relative_to(base):
            return path
        original = str(hermes_home() / Path(path).relative_to(base))
        return original if name_in_cache(original) else path

    wrap(files, "to_agent_visible_cache_path", to_sandbox)
    wrap(files, "from_agent_visible_cache_path", to_host)


def hermes_home() -> Path:
    return Path(importlib.import_module("hermes_constants").get_hermes_home())


def name_in_cache(path: str) -> str | None:
    """The path under the Hermes home of a file that is in one of its caches, on the host."""
    file, home = Path(os.path.realpath(path)), hermes_home()
    for mount in importlib.import_module("tools.credential_files").get_cache_directory_mounts():
        folder = Path(mount["host_path"])
        if file.is_relative_to(folder.resolve()) and folder.is_relative_to(home):
            return (folder.relative_to(home) / file.relative_to(folder.resolve())).as_posix()
    return None

"""Files on their way out: those that a reply names with `MEDIA:` are fetched from the sandbox.

Hermes looks for them on the host. 0.19 looks nowhere else, and later releases take a host file of the same
name first. So the reply is given the path of a copy, while its chat can still be asked about the read.
Whatever that misses, as when Hermes gives up waiting for it, meets the gate on the host's files.
"""

from __future__ import annotations

import functools
import importlib
import os
import posixpath
import re
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from typing import Any

from . import attachments, files
from .environment import SandboxEnvironment
from .link import describe_backend, launch
from .names import optional, wrap

# Their replies are not delivered anywhere.
WITHOUT_ATTACHMENTS = ("", "cli", "subagent")


def gate_host_files(is_selected: Callable[[], bool]) -> None:
    """Beyond Hermes's own folders, a file of the host is sent only if a command could read it unasked."""
    gateway = importlib.import_module("gateway.platforms.base")

    def validate(otherwise: Any, *args: Any, **kwargs: Any) -> Any:
        path = otherwise(*args, **kwargs)
        if not path or not is_selected():
            return path
        folders = gateway._media_delivery_allowed_roots()
        is_hermess = any(Path(path).is_relative_to(folder.expanduser().resolve()) for folder in folders)
        return path if is_hermess or _may_read_on_host(path) else None

    for module in filter(None, (gateway, sys.modules.get("gateway.platforms.api_server"))):
        wrap(module, "validate_media_delivery_path", validate)


def _may_read_on_host(path: str) -> bool:
    if not describe_backend().shares_host_files:
        return False
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    return launch("check", "--backend=local", f"cat {shlex.quote(path)}", **quiet).wait() == 0


def attach(
    current_environment: Callable[[], SandboxEnvironment | None],
    response_text: str = "",
    platform: str = "",
    **_: Any,
) -> str | None:
    """The reply to send in place of `response_text`, if that has to change."""
    environment = current_environment()
    if environment is None or platform in WITHOUT_ATTACHMENTS or "MEDIA:" not in response_text:
        return None
    gateway = importlib.import_module("gateway.platforms.base")
    is_strict = (
        optional("gateway.media_policy", "media_delivery_strict") or gateway._media_delivery_strict_mode
    )
    if describe_backend().shares_host_files:
        return None

    @functools.cache
    def copy(path: str) -> str | None:
        # Speech, screenshots and the like, which Hermes's own tools made on the host.
        if os.path.isfile(path) and attachments.name_in_cache(path):
            return None
        real = files.real_path(environment, path)
        if real is None:
            return None
        if is_strict():
            raise files.Unreadable("With gateway.strict, Hermes sends no file from a sandbox.")
        if _is_withheld(gateway, real, files.home(environment)):
            raise files.Unreadable("Hermes sends nothing from system or credential folders.")
        name = re.sub(r"[^\w.-]", "_", posixpath.basename(path))
        return str(gateway.cache_document_from_bytes(files.fetch(environment, real), name))

    def replace(tag: re.Match[str]) -> str:
        path = gateway._normalize_media_tag_path(tag["path"])
        try:
            return tag[0].replace(path, copy(path) or path)
        except OSError as fault:
            # As code, or Hermes would take the path for that of a host file to send.
            return "`{}` ".format(" ".join(f"{path} was not sent. {fault}".replace("`", "'").split()))

    reply: str = gateway.MEDIA_EXTENSIONLESS_TAG_RE.sub(
        replace, gateway.MEDIA_TAG_CLEANUP_RE.sub(replace, response_text)
    )
    return reply if reply != response_text else None


def _is_withheld(gateway: Any, path: str, home: str) -> bool:
    """Hermes's rule for the host's files, with the sandbox's home."""
    file = PurePosixPath(path)
    copied_to = (describe_backend().cache_base or "~/.hermes").replace("~", home, 1)
    if any(folder.parent == PurePosixPath(copied_to, "cache") for folder in file.parents):
        return False
    in_home = (*gateway._MEDIA_DELIVERY_DENIED_HOME_SUBPATHS, ".hermes")
    withheld = [folder for folder in gateway._MEDIA_DELIVERY_DENIED_PREFIXES if folder != home]
    withheld += [copied_to, *(posixpath.join(home, name) for name in in_home)]
    return any(map(file.is_relative_to, withheld))

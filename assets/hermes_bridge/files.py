"""A sandbox's files as bytes, for what Hermes's file tools cannot do."""

from __future__ import annotations

import base64
import binascii
import codecs
import shlex
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .environment import SandboxEnvironment

# About what the messaging services take.
LARGEST = 50 << 20
SHORT_ANSWER = 64 << 10


class Unreadable(OSError):
    """Says why, in a sentence."""


def home(environment: SandboxEnvironment) -> str:
    return _output(environment, 'cd ~ && pwd -P || printf %s "$HOME"').rstrip("\n")


def real_path(environment: SandboxEnvironment, path: str) -> str | None:
    """With its links followed. `None` unless it is a regular file."""
    word = f"~/{shlex.quote(path[2:])}" if path.startswith("~/") else shlex.quote(path)
    return (
        _output(environment, f"if [ -f {word} ]; then readlink -f -- {word}; fi").removesuffix("\n") or None
    )


def fetch(environment: SandboxEnvironment, path: str, largest: int = LARGEST) -> bytes:
    """Judged and logged as a read."""
    with environment.start({"read": {"path": path}}) as run:
        if refusal := run.wait_for_start():
            raise Unreadable(refusal.text)
        try:
            if _size(environment, path) > largest:
                raise Unreadable(f"It is larger than {largest >> 20} MiB.")
            content = _first_bytes(environment, path, largest)
        except Unreadable as fault:
            run.report(1, str(fault))
            raise
        run.report(0, "")
        return content


def size_unless_text(environment: SandboxEnvironment, path: str) -> int | None:
    """`None` for UTF-8 text, and where there is no such file."""
    if real_path(environment, path) is None:
        return None
    size, content = _size(environment, path), _first_bytes(environment, path, LARGEST)
    try:
        codecs.getincrementaldecoder("utf-8")().decode(content, final=size <= LARGEST)
    except UnicodeDecodeError:
        return size
    return size if b"\0" in content else None


def _size(environment: SandboxEnvironment, path: str) -> int:
    count = _output(environment, f"wc -c < {shlex.quote(path)}").strip()
    if not count.isdecimal():
        raise Unreadable("The sandbox did not give its size.")
    return int(count)


def _first_bytes(environment: SandboxEnvironment, path: str, count: int) -> bytes:
    command = f"{{ head -c {count} | base64; }} < {shlex.quote(path)}"
    try:
        return base64.b64decode("".join(_output(environment, command, count * 2).split()), validate=True)
    except (binascii.Error, ValueError) as fault:
        raise Unreadable("The sandbox could not encode it: it needs `head` and `base64`.") from fault


def _output(environment: SandboxEnvironment, command: str, limit: int = SHORT_ANSWER) -> str:
    result = environment.plumb(command, limit)
    if result.exit_code != 0:
        raise Unreadable(result.text[-500:])
    return result.output

"""Prints, as a JSON list, every key under `terminal` and `approvals` that the installed Hermes knows."""

import ast
import json
import re
from pathlib import Path

from hermes_cli import config

keys = {f"{section}.{key}" for section in ("terminal", "approvals") for key in config.DEFAULT_CONFIG[section]}
keys |= {f"terminal.{key}" for key in config.TERMINAL_CONFIG_ENV_MAP}

# The chat screen and the gateway each have a mapping of their own, inside a function on some releases.
root = Path(config.__file__).parent.parent
for name in ("cli.py", "gateway/run.py", "hermes_cli/cli_config_load.py"):
    source = (root / name).read_text() if (root / name).exists() else ""
    for mapping in (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Dict)):
        for key, value in zip(mapping.keys, mapping.values):
            if re.fullmatch(r"'(TERMINAL_\w+|SUDO_PASSWORD)'", ast.unparse(value)):
                keys.add(f"terminal.{ast.literal_eval(key)}")

# Those that a tool reads straight from the file.
for source in (root / "tools").rglob("*.py"):
    keys |= {
        f"terminal.{key}" for key in re.findall(r'cfg_get\([^,]+, "terminal", "(\w+)"', source.read_text())
    }

print(json.dumps(sorted(keys)))

"""Format a config as commented YAML."""

import json
import re
import textwrap
from collections.abc import Container, Mapping
from typing import Any

import msgspec
from msgspec import inspect

from mrfcli.schema import flatten_fields, get_description, list_choices
from mrfcli.tasks.config import TaskConfig, resolve_config

PLAIN_SCALAR = re.compile(r"\w[\w-]*")  # a YAML string that needs no quotes


def flatten_config(config: TaskConfig | Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the values of `config` by dotted key."""
    values: dict[str, Any] = {}
    for name, value in msgspec.to_builtins(config).items():
        values |= flatten_config(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return values


def format_default_config(config_type: type[TaskConfig], preset: str = "default") -> str:
    """Return the defaults as YAML. Keys that a preset sets are commented out, so that editing `preset` takes effect."""
    values = flatten_config(resolve_config(config_type, {"preset": preset}))
    preset_keys = {key for layer in config_type.get_preset_layers().values() for key in flatten_config(layer)}
    return format_commented_yaml(config_type, values, dict.fromkeys(preset_keys, " Set by the preset."), preset_keys)


def format_commented_yaml(
    config_type: type[TaskConfig], values: Mapping[str, Any], notes: Mapping[str, str], disabled: Container[str] = ()
) -> str:
    """Return `values` as YAML, each below its help and its note. The `disabled` keys are commented out."""
    lines = []
    for key_path, field in flatten_fields(inspect.type_info(config_type)).items():
        key = ".".join(key_path)
        if key not in values and not any(name.startswith(f"{key}.") for name in values):
            continue
        indent = "  " * (len(key_path) - 1)
        if not indent:
            lines.append("")
        choices = f" One of: {', '.join(list_choices(field))}." if list_choices(field) else ""
        comment = get_description(field) + choices + notes.get(key, "")
        lines += textwrap.wrap(comment, 100, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
        lines.append(f"{indent}{'# ' if key in disabled else ''}{key_path[-1]}:")
        if key in values:
            value = values[key]
            lines[-1] += f" {value if isinstance(value, str) and PLAIN_SCALAR.fullmatch(value) else json.dumps(value)}"
    return "\n".join(lines).lstrip()

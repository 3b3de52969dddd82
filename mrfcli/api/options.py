"""Generate the documentation of a public function's `**options` from the config that declares them."""

import textwrap
from collections.abc import Callable
from typing import Any

from msgspec.inspect import type_info

from mrfcli.schema import Settings, flatten_fields, get_description


def document_options[Function: Callable[..., Any]](
    config_type: type[Settings], exclude: tuple[str, ...] = ()
) -> Callable[[Function], Function]:
    """Return a decorator that lists the top-level keys of `config_type` in the docstring, before its Returns."""

    def extend_docstring(function: Function) -> Function:
        lines = ["Other Parameters", "----------------"]
        for (key, *subkeys), field_type in flatten_fields(type_info(config_type)).items():
            if not subkeys and key not in exclude:
                section_keys = ", ".join(path[0] for path in flatten_fields(field_type) if len(path) == 1)
                lines.append(f"{key} : dict with {section_keys}" if section_keys else key)
                lines.append(textwrap.indent(get_description(field_type), "    "))
        function.__doc__ = (function.__doc__ or "").replace("\nReturns\n", "\n" + "\n".join(lines) + "\n\nReturns\n")
        return function

    return extend_docstring

"""Read stored configs that have keys of earlier releases."""

import warnings
from collections.abc import Mapping
from typing import Any

from mrfcli.schema import convert_to_type

# For each config class, the keys of steps that no longer exist, with their last default.
RETIRED_KEYS: dict[str, dict[str, object]] = {"SegmentConfig": {}, "StereoConfig": {}, "DenoiseConfig": {}}
COUNTS_NOW_BOOLEAN = {"refine.guide"}  # a count above 0 means true


def drop_retired_keys(config_name: str, layer: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return `layer` without its retired keys. Warn of each that had been changed from its default."""
    retired = RETIRED_KEYS.get(config_name, {})
    result: dict[str, Any] = {}
    for name, value in layer.items():
        key = f"{prefix}{name}"
        if key in retired:
            if value is not None and convert_to_type(value, type(retired[key])) != retired[key]:
                warnings.warn(f"{key} has no effect since 0.3.0; remove it from the config", stacklevel=1)
        elif key in COUNTS_NOW_BOOLEAN and str(value).isdecimal():
            result[name] = int(value) > 0
        elif isinstance(value, Mapping):
            if (section := drop_retired_keys(config_name, value, f"{key}.")) or not value:
                result[name] = section
        else:
            result[name] = value
    return result

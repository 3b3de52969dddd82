"""Convert untyped data to typed config records, with errors that name the offending key."""

import difflib
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import PurePath
from typing import Any

import msgspec
from msgspec import Struct, inspect

from mrfcli.errors import InputError

ANY_TYPE = inspect.AnyType()


class Settings(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A config or a section of one. Its fields are its YAML keys, their defaults and their help."""


# Inspection takes milliseconds, which `tune` and `batch` would spend on every job.
_inspect_type: Callable[[Any], inspect.Type] = cache(inspect.type_info)


class SettingError(InputError):
    def __init__(self, message: str, key: tuple[str, ...]) -> None:
        super().__init__(message)
        self.key = key


def convert_to_type[Record](data: Any, record_type: type[Record] | Any) -> Record:
    """Validate `data` as `record_type`, parsing strings where that expects numbers or booleans."""
    type_info = _inspect_type(record_type)
    try:
        return msgspec.convert(_normalize_value(data, type_info), record_type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        key = tuple(re.findall(r"\w+", path))
        if unknown := re.search(r"unknown field `(.*)`", problem, re.DOTALL):
            key = (*key, unknown[1])
            suggestion = find_nearest_key(key, record_type)
            raise SettingError(f"unknown key {'.'.join(key)}; did you mean {suggestion}?", key) from None
        if problem.startswith("Invalid enum"):
            choices = list_choices(flatten_fields(type_info).get(key, type_info))
            problem = f"{problem.split('value ', 1)[1]} is not one of {', '.join(choices)}"
        raise SettingError(f"{'.'.join(key)}: {problem}".lstrip(": ").replace("`", ""), key) from None


def _normalize_value(data: Any, expected: inspect.Type) -> Any:
    """Convert NumPy values and shorthand strings (yes, .5, 0:63) to what msgspec accepts for the `expected` type."""
    expected = strip_metadata(expected)
    data = data.tolist() if hasattr(data, "tolist") else str(data) if isinstance(data, PurePath) else data
    if isinstance(expected, inspect.UnionType):
        is_sequence = isinstance(data, list | tuple) or (isinstance(data, str) and re.search(r"\S[,:\s]+\S", data))
        sequence_types = [member for member in expected.types if isinstance(member, inspect.VarTupleType)]
        return _normalize_value(data, sequence_types[0] if is_sequence and sequence_types else expected.types[0])
    if isinstance(expected, inspect.StructType) and isinstance(data, Mapping):
        field_types = {field.encode_name: field.type for field in expected.fields}
        return {key: _normalize_value(value, field_types.get(key, ANY_TYPE)) for key, value in data.items()}
    item_type = getattr(expected, "item_type", ANY_TYPE)
    item_type = strip_metadata(expected.item_types[0] if isinstance(expected, inspect.TupleType) else item_type)
    scalar_type = strip_metadata(item_type.types[0]) if isinstance(item_type, inspect.UnionType) else item_type
    if isinstance(data, str) and isinstance(scalar_type, inspect.IntType | inspect.FloatType):
        data = re.split(r"\s*[,:\s]\s*", data.strip("[]() "))
    if isinstance(expected, inspect.VarTupleType) and isinstance(data, str | int | float):
        data = [data]
    if isinstance(data, list | tuple):
        return [_normalize_value(value, item_type) for value in data]
    if isinstance(data, str) and isinstance(expected, inspect.BoolType):
        return {"yes": True, "on": True, "no": False, "off": False}.get(data.lower(), data)
    if isinstance(data, str) and isinstance(expected, inspect.IntType | inspect.FloatType):
        with suppress(ValueError):
            return float(data)
    return data


def strip_metadata(type_info: inspect.Type) -> inspect.Type:
    return strip_metadata(type_info.type) if isinstance(type_info, inspect.Metadata) else type_info


def list_choices(type_info: inspect.Type) -> list[str]:
    type_info = strip_metadata(type_info)
    if isinstance(type_info, inspect.UnionType):
        return [choice for member in type_info.types for choice in list_choices(member)]
    return [str(value) for value in type_info.values] if isinstance(type_info, inspect.LiteralType) else []


def flatten_fields(type_info: inspect.Type, prefix: tuple[str, ...] = ()) -> dict[tuple[str, ...], inspect.Type]:
    """Map the path of every key of a record to its type, in order. A section precedes its own keys."""
    type_info = strip_metadata(type_info)
    field_types: dict[tuple[str, ...], inspect.Type] = {}
    for field in type_info.fields if isinstance(type_info, inspect.StructType) else ():
        key = (*prefix, field.encode_name)
        field_types |= {key: field.type} | flatten_fields(field.type, key)
    return field_types


def find_nearest_key(key: tuple[str, ...], record_type: Any) -> str:
    """Return the dotted key most similar to `key`. The section matters little, since keys often get a wrong one."""

    def score_similarity(candidate: tuple[str, ...]) -> float:
        section_bonus = 0.15 if key[:-1] == candidate[:-1] else 0
        return difflib.SequenceMatcher(None, key[-1], candidate[-1]).ratio() + section_bonus

    return ".".join(max(flatten_fields(inspect.type_info(record_type)), key=score_similarity))


def merge_layers(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """Merge `layers` recursively, with later ones overriding earlier ones. A section that is None overrides nothing."""
    result: dict[str, Any] = {}
    for layer in layers:
        for key, value in layer.items():
            if isinstance(value, Mapping) and isinstance(result.get(key), Mapping):
                value = merge_layers(result[key], value)
            if value is not None or not isinstance(result.get(key), Mapping):
                result[key] = value
    return result


def get_description(type_info: inspect.Type) -> str:
    return str((getattr(type_info, "extra_json_schema", None) or {}).get("description", ""))

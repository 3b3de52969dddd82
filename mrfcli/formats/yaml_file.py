"""Parse YAML into strings, lists and dicts, with the line number of every key.

Scalars stay strings until a schema converts them: YAML's implicit typing would read 16:48 as the integer 1008.
"""

import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mrfcli.errors import InputError
from mrfcli.formats.streams import read_text

MAX_BYTES = 4 << 20
MAX_NESTING = 20
MAX_VALUES = 1_000_000  # with aliases expanded

KeyPath = tuple[str, ...]


class YamlDocument(NamedTuple):
    path: Path
    data: dict[str, Any]
    line_numbers: dict[KeyPath, int]

    def get_location(self, key: KeyPath) -> str:
        """Return `file:line` of the longest prefix of `key` that the file has."""
        while key and key not in self.line_numbers:
            key = key[:-1]
        return f"{self.path}:{self.line_numbers[key]}" if key else str(self.path)


class _DepthLimitedLoader(yaml.BaseLoader):
    NON_PRINTABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f]")  # type: ignore[misc]
    nesting = 0

    def fetch_flow_collection_start(self, token: Any) -> None:
        _check_nesting(self.flow_level, self.get_mark())  # the scanner runs ahead of the composer
        super().fetch_flow_collection_start(token)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.nesting += 1
        _check_nesting(self.nesting, self.get_mark())
        node = super().compose_node(parent, index)
        self.nesting -= 1
        return node


def _check_nesting(depth: int, mark: Any) -> None:
    if depth > MAX_NESTING:
        raise yaml.MarkedYAMLError(problem=f"nested more than {MAX_NESTING} deep", problem_mark=mark)


class _ValueBuilder:
    def __init__(self) -> None:
        self.line_numbers: dict[KeyPath, int] = {}
        self.value_count = 0

    def build_value(self, node: yaml.Node, key: KeyPath, depth: int = 0) -> Any:
        self.value_count += 1
        _check_nesting(depth, node.start_mark)
        if self.value_count > MAX_VALUES:
            raise yaml.MarkedYAMLError(problem=f"expands to over {MAX_VALUES:,} values", problem_mark=node.start_mark)
        self.line_numbers.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.ScalarNode):
            return (
                None
                if node.style is None and node.value in ("", "~", "null", "Null", "NULL")
                else _join_surrogates(node)
            )
        if isinstance(node, yaml.SequenceNode):
            return [self.build_value(item, (*key, str(index)), depth + 1) for index, item in enumerate(node.value)]
        mapping: dict[str, Any] = {}
        for name, item in node.value:
            if not isinstance(name, yaml.ScalarNode):
                problem = "a key must be a string; quote values that start with {"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=name.start_mark)
            if name.value in mapping:
                raise yaml.MarkedYAMLError(problem=f"the key {name.value} appears twice", problem_mark=name.start_mark)
            self.line_numbers[(*key, name.value)] = name.start_mark.line + 1
            mapping[name.value] = self.build_value(item, (*key, name.value), depth + 1)
        bases = mapping.pop("<<", [])  # YAML's merge key: explicit keys take precedence, then earlier bases
        for base in bases if isinstance(bases, list) else [bases]:
            if not isinstance(base, dict):
                raise yaml.MarkedYAMLError(problem="<< must name a mapping", problem_mark=node.start_mark)
            mapping = base | mapping
        return mapping


def _join_surrogates(node: yaml.ScalarNode) -> str:
    """Return the text of `node`. JSON escapes a character beyond U+FFFF as two, which PyYAML leaves apart."""
    try:
        return str(node.value.encode("utf-16", "surrogatepass").decode("utf-16"))
    except UnicodeError:
        raise yaml.MarkedYAMLError(problem="an escape is an unpaired surrogate", problem_mark=node.start_mark) from None


def _normalize_whitespace(text: str) -> str:
    """Strip trailing blanks, and replace the no-break spaces that web pages put in indents and after separators."""
    text = "\n".join(line.rstrip(" \t\xa0") for line in text.split("\n"))
    return re.sub(r"(?m)(?:^|(?<=[:,-]))[ \xa0]+", lambda spaces: " " * len(spaces[0]), text)


def _parse_yaml(text: str, source: str) -> tuple[Any, dict[KeyPath, int]]:
    builder = _ValueBuilder()
    try:
        node = yaml.compose(_normalize_whitespace(text), _DepthLimitedLoader)
        return None if node is None else builder.build_value(node, ()), builder.line_numbers
    except yaml.MarkedYAMLError as error:
        line_number = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = "a tab; YAML is indented with spaces" if "'\\t'" in str(error.problem) else error.problem
        raise InputError(f"{source}:{line_number}: {problem}") from None
    except yaml.YAMLError as error:
        raise InputError(f"{source}: {str(error).splitlines()[0]}") from None


def read_yaml(path: Path) -> YamlDocument:
    data, line_numbers = _parse_yaml(read_text(path, "YAML file", MAX_BYTES), str(path))
    if not isinstance(data, dict | None):
        raise InputError(f"{path}: expected lines of the form `key: value`")
    return YamlDocument(path, data or {}, line_numbers)


def parse_yaml_value(text: str, source: str) -> Any:
    return text if text.startswith("#") else _parse_yaml(text, source)[0]  # #ff0000 is a color, not a comment

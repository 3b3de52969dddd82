"""UAI models, evidence and solutions. A table entry p becomes the cost -ln(p), so 0 forbids an assignment."""

import re
import warnings
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np

from mrfcli.arrays import Floats, Indices, Labels
from mrfcli.energy.factor_graph import FactorGraph
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.energy.validation.arrays import MAX_LABELS
from mrfcli.errors import InputError
from mrfcli.formats.streams import read_numeric_text, read_text
from mrfcli.jit import kernel

_NUMBER_PATTERN = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?", re.IGNORECASE | re.ASCII)


class NumberTokens:
    """All numbers of a text, parsed at once. Line numbers are computed only for an error message."""

    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self._text = re.sub("#.*", "", text) if "#" in text else text
        try:
            with warnings.catch_warnings(action="error"):
                self.values: Floats = np.zeros(0) if self._text.isspace() else np.fromstring(self._text, sep=" ")
        except ValueError, DeprecationWarning:
            words = self._text.split()
            index = next((index for index, word in enumerate(words) if not _NUMBER_PATTERN.fullmatch(word)), 0)
            self.raise_error(index, f"expected a number, not {words[index][:20]!r}")

    def raise_error(self, index: int, message: str) -> NoReturn:
        word = next(islice(re.finditer(r"\S+", self._text), int(index), None), None)
        line_number = self._text.count("\n", 0, word.start() if word else len(self._text.rstrip())) + 1
        raise InputError(f"{self.path}:{line_number}: {message}")

    def require_length(self, length: float, description: str) -> None:
        if length > len(self.values):
            self.raise_error(len(self.values), f"the file ends before {description}")

    def read_integers(self, indices: Indices, description: str, minimum: int, maximum: float | Indices) -> Indices:
        self.require_length(int(indices.max(initial=-1)) + 1, description)
        values = self.values[indices]
        if not (is_valid := (values >= minimum) & (values <= maximum) & (values == np.floor(values))).all():
            first = is_valid.argmin()
            expected = f"an integer from {minimum} to {np.broadcast_to(maximum, indices.shape)[first]:.0f}"
            self.raise_error(indices[first], f"{description} must be {expected}, not {values[first]:g}")
        return values.astype(np.int64)

    def read_count(self, index: int, description: str, minimum: int) -> int:
        """Return the item count at `index`. It may not exceed the number of tokens that follow."""
        (count,) = self.read_integers(np.array([index]), description, minimum, 2**53)
        if index + count >= len(self.values):
            self.raise_error(index, f"{description} is {count:,}, which is more than the file holds")
        return int(count)


@kernel
def find_scopes(values: Floats, position: int, starts: Indices) -> int:
    """Fill `starts` with the index of each length-prefixed scope. Return the number before the first invalid one."""
    for scope in range(len(starts)):
        starts[scope] = position
        if position >= len(values) or not 0 <= values[position] < len(values) - position:
            return scope
        position += 1 + int(values[position])
    return len(starts)


def read_uai(path: Path, is_logarithmic: bool = False) -> FactorGraph:
    """Read a MARKOV or BAYES network. With `is_logarithmic` (an .LG file), the tables hold natural logarithms."""
    text = read_numeric_text(path, "UAI model", memory_per_byte=3, memory_per_number=48)
    header = re.match(r"(?:\s|#.*)*+(MARKOV|BAYES)\b", text, re.IGNORECASE)
    if not header:
        line_number = text.count("\n", 0, len(text) - len(text.lstrip())) + 1
        raise InputError(f"{path}:{line_number}: a UAI model starts with MARKOV or BAYES")
    tokens = NumberTokens(path, text[: header.start(1)] + " " + text[header.end(1) :])
    del text, header
    variable_count = tokens.read_count(0, "the number of variables", 1)
    cardinalities = tokens.read_integers(np.arange(1, variable_count + 1), "a variable's cardinality", 1, MAX_LABELS)
    scopes, tables_start = _read_scopes(tokens, variable_count)
    table_sizes = np.ones(len(scopes.sizes))
    with np.errstate(over="ignore"):
        np.multiply.at(table_sizes, scopes.group_indices, cardinalities[scopes.members].astype(np.float64))
    return FactorGraph(cardinalities, scopes, _read_tables(tokens, tables_start, table_sizes, is_logarithmic))


def _read_scopes(tokens: NumberTokens, variable_count: int) -> tuple[RaggedArray, int]:
    """Return the scopes, and the index of the token that follows them."""
    starts = np.empty(tokens.read_count(variable_count + 1, "the number of factors", 0), np.int64)
    valid_count = find_scopes(tokens.values, variable_count + 2, starts)
    sizes = tokens.read_integers(starts[: valid_count + 1], "the length of a scope", 0, variable_count)
    if valid_count < len(starts):
        tokens.require_length(np.inf, f"the end of scope {valid_count + 1}")
    factors = np.arange(len(sizes)).repeat(sizes)
    indices = variable_count + 3 + factors + np.arange(len(factors))
    scopes = RaggedArray.from_sizes(sizes, tokens.read_integers(indices, "a variable index", 0, variable_count - 1))
    if (duplicate := scopes.find_duplicate(variable_count)) is not None:
        tokens.raise_error(starts[duplicate[0]], f"this scope has variable {duplicate[1]} twice")
    return scopes, variable_count + 2 + len(sizes) + len(factors)


def _read_tables(tokens: NumberTokens, start: int, sizes: Floats, is_logarithmic: bool) -> Floats:
    """Return the concatenated costs of the length-prefixed tables that begin at token `start`."""
    values = tokens.values
    offsets = start + np.concatenate([[0], np.minimum(sizes + 1, len(values)).cumsum()]).astype(np.int64)
    present_count = np.searchsorted(offsets[:-1], len(values))
    if (is_mismatch := values[offsets[:present_count]] != sizes[:present_count]).any():
        table = int(is_mismatch.argmax())
        expected = f"table {table + 1} should have {sizes[table]:.0f} entries for its scope"
        tokens.raise_error(offsets[table], f"{expected}, not {values[offsets[table]]:g}")
    tokens.require_length(offsets[-1], f"the end of table {max(present_count, 1)}")
    if offsets[-1] < len(values):
        tokens.raise_error(offsets[-1], "numbers follow the last table")
    if not (is_valid := (values[start:] < np.inf) & (is_logarithmic | (values[start:] >= 0))).all():
        index = start + int(is_valid.argmin())
        expected = "below inf" if is_logarithmic else "0 or more"
        tokens.raise_error(index, f"an entry must be {expected}, not {values[index]:g}")
    costs = np.delete(values[start:], offsets[:-1] - start)
    with np.errstate(divide="ignore"):
        return np.negative(costs if is_logarithmic else np.log(costs, out=costs), out=costs)


def read_evidence(path: Path, cardinalities: Indices) -> dict[int, int]:
    """Read a count and that many (variable, value) pairs, optionally preceded by a sample count of 1."""
    tokens = NumberTokens(path, read_text(path, "evidence file", 1 << 28))
    start = int(len(tokens.values) % 2 == 0 and tokens.values[:1].tolist() == [1])
    pair_count = tokens.read_count(start, "the number of observed variables", 0) if len(tokens.values) else 0
    indices = start + 1 + 2 * np.arange(pair_count)
    variables = tokens.read_integers(indices, "a variable index", 0, len(cardinalities) - 1)
    values = tokens.read_integers(indices + 1, "an observed value", 0, cardinalities[variables] - 1)
    if len(tokens.values) > (end := start + 1 + 2 * pair_count):
        tokens.raise_error(end, "numbers follow the last pair; only one sample can be given")
    evidence: dict[int, int] = {}
    for index, variable, value in zip(indices.tolist(), variables.tolist(), values.tolist(), strict=True):
        if evidence.setdefault(variable, value) != value:
            tokens.raise_error(index, f"variable {variable} is given two values")
    return evidence


def encode_uai_solution(labels: Labels) -> bytes:
    return f"MPE\n{labels.size} {' '.join(map(str, labels.ravel().tolist()))}\n".encode()

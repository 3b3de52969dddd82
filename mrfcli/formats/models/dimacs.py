"""DIMACS max-flow problems, as binary energies whose minimum equals the flow. Label 1 is the source side."""

import re
from itertools import islice
from pathlib import Path
from typing import NoReturn

import numpy as np

from mrfcli.arrays import Array, Indices, Labels
from mrfcli.energy.evaluation import sum_exactly
from mrfcli.energy.model import Energy
from mrfcli.energy.validation.arrays import MAX_NODES
from mrfcli.errors import InputError
from mrfcli.formats.streams import read_numeric_text
from mrfcli.jit import inline_function, kernel
from mrfcli.runtime.memory import require_memory

BYTES_PER_NODE = 100
_LINE_SYNTAX = {
    "p": "p max NODES ARCS",
    "n": "n ID s, or n ID t",
    "a": "a FROM TO CAPACITY, with integers of at most 15 digits",
}
_INTEGER_PATTERN = r"[ \t]+\+?0*(\d{1,15})"
_SPACE, _TAB, _NEWLINE, _PLUS, _POINT, _ZERO, _ARC, _COMMENT = b" \t\n+.0ac"
_INTEGER_LIMIT = 10**15


@inline_function
def _skip_blanks(text: Array, position: int) -> int:
    while text[position] == _SPACE or text[position] == _TAB:
        position += 1
    return position


@inline_function
def _parse_integer(text: Array, start: int) -> tuple[int, int]:
    """Return the integer that follows one or more blanks at `start`, and its end; or (-1, `start`) if none does."""
    first_digit = _skip_blanks(text, start)
    if first_digit == start:
        return -1, start
    if text[first_digit] == _PLUS:
        first_digit += 1
    value, position = 0, first_digit
    while 0 <= int(text[position]) - _ZERO <= 9 and value < _INTEGER_LIMIT:
        value = 10 * value + int(text[position]) - _ZERO
        position += 1
    return (value, position) if position > first_digit and value < _INTEGER_LIMIT else (-1, start)


@kernel
def scan_arcs(text: Array, start: int, arcs: Indices, arc_count: int) -> tuple[int, int]:
    """Append to `arcs` until a line is neither an arc nor a comment. Return that line's start and the arc count."""
    while start < len(text):
        position = _skip_blanks(text, start)
        if text[position] == _ARC:
            tail, position = _parse_integer(text, position + 1)
            head, position = _parse_integer(text, position)
            capacity, position = _parse_integer(text, position)
            if text[position] == _POINT:  # accept 5.00 for 5
                position += 1
                while text[position] == _ZERO:
                    position += 1
            # Some writers list a zero-capacity arc together with its reverse.
            reverse_capacity, end = _parse_integer(text, position)
            position = _skip_blanks(text, end if capacity == reverse_capacity == 0 else position)
            if capacity < 0 or text[position] != _NEWLINE:
                break
            arcs[arc_count, 0], arcs[arc_count, 1], arcs[arc_count, 2] = tail, head, capacity
            arc_count += 1
        elif text[position] != _COMMENT and text[position] != _NEWLINE:
            break
        while text[position] != _NEWLINE:
            position += 1
        start = position + 1
    return start, arc_count


class _DimacsParser:
    def __init__(self, path: Path, text: str) -> None:
        self.path = path
        self.text = text.encode(errors="surrogateescape") + b"\n"
        self.declarations: dict[str, list[int]] = {}  # the integers on the p line, the source (s) and the sink (t) line

    def raise_error(self, position: int | None, message: str) -> NoReturn:
        """Raise at the line of byte `position`, or at the last line if that is None."""
        line_number = self.text.count(b"\n", 0, len(self.text.rstrip()) if position is None else position) + 1
        raise InputError(f"{self.path}:{line_number}: {message}")

    def raise_arc_error(self, arc_index: int, message: str) -> NoReturn:
        line = next(islice(re.finditer(rb"^[ \t]*a", self.text, re.MULTILINE), arc_index, None), None)
        self.raise_error(line.start() if line else None, message)

    def parse_lines(self) -> Indices:
        """Fill `declarations`, and return the arcs as rows of (tail, head, capacity)."""
        characters = np.frombuffer(self.text, np.uint8)
        arcs = np.empty((len(self.text) // len("a 1 2 0\n") + 1, 3), np.int64)
        start, arc_count = scan_arcs(characters, 0, arcs, 0)
        while start < len(self.text):
            end = self.text.index(b"\n", start)
            line = self.text[start:end].decode(errors="surrogateescape").strip()
            if line and line[0] not in "c#":
                self._parse_declaration(line, start)
            start, arc_count = scan_arcs(characters, end + 1, arcs, arc_count)
        for key, syntax in (("p", _LINE_SYNTAX["p"]), ("s", "n ID s"), ("t", "n ID t")):
            if key not in self.declarations:
                self.raise_error(None, f"the file has no line {syntax}")
        return arcs[:arc_count]

    def _parse_declaration(self, line: str, position: int) -> None:
        declarations = self.declarations
        terminal = re.fullmatch(rf"n{_INTEGER_PATTERN}\s+([st])", line, re.ASCII)
        if not (terminal or re.fullmatch(rf"p\s+max{_INTEGER_PATTERN}{_INTEGER_PATTERN}", line, re.ASCII)):
            syntax = _LINE_SYNTAX.get(line[0], "a line that starts with c, p, n or a")
            self.raise_error(position, f"expected {syntax}, not {line[:40]!r}")
        key = terminal[2] if terminal else "p"
        if key in declarations or (terminal and "p" not in declarations):
            self.raise_error(position, "the p line, the source and the sink must come once each, the p line first")
        declarations[key] = [int(digits) for digits in re.findall(r"\d+", line)]
        node_count = declarations["p"][0]
        if not 2 <= node_count <= MAX_NODES:
            self.raise_error(position, f"declares {node_count:,} nodes; there must be from 2 to {MAX_NODES:,}")
        if terminal and (not 1 <= declarations[key][0] <= node_count or declarations.get("s") == declarations.get("t")):
            self.raise_error(position, f"the source and the sink must be two different nodes from 1 to {node_count}")


def read_dimacs(path: Path) -> Energy:
    parser = _DimacsParser(path, read_numeric_text(path, "DIMACS file", memory_per_byte=5, memory_per_number=32))
    arcs = parser.parse_lines()
    node_count, arc_count = parser.declarations["p"]
    source, sink = parser.declarations["s"][0] - 1, parser.declarations["t"][0] - 1
    require_memory(node_count * BYTES_PER_NODE)
    if not np.count_nonzero(arcs[:, 2]) <= arc_count <= len(arcs):  # some writers do not count zero-capacity arcs
        message = f"the p line declares {arc_count:,} arcs, but the file has {len(arcs):,}"
        parser.raise_arc_error(min(arc_count, len(arcs)), message)
    tails, heads, capacities = arcs[:, 0] - 1, arcs[:, 1] - 1, arcs[:, 2]
    if (is_invalid := (np.minimum(tails, heads) < 0) | (np.maximum(tails, heads) >= node_count)).any():
        parser.raise_arc_error(int(is_invalid.argmax()), f"the nodes are 1 to {node_count}")
    if sum_exactly(capacities) >= 2**62:
        raise InputError(f"{path}: the capacities add up to more than 2**62")
    can_be_cut = (tails != heads) & (tails != sink) & (heads != source)
    is_source_arc = can_be_cut & (tails == source)
    is_sink_arc = can_be_cut & (heads == sink) & ~is_source_arc
    is_edge = can_be_cut & ~is_source_arc & ~is_sink_arc
    unary = np.zeros((node_count, 2), np.int64)
    np.add.at(unary[:, 0], heads[is_source_arc], capacities[is_source_arc])
    np.add.at(unary[:, 1], tails[is_sink_arc], capacities[is_sink_arc])
    unary[source, 0], unary[sink, 1] = 1, unary[sink, 0] + 1  # no edge touches a terminal, so this fixes their labels
    return Energy(unary, capacities[is_edge], [[0, 0], [1, 0]], edges=np.stack([tails[is_edge], heads[is_edge]], 1))


def encode_cut(labels: Labels, value: float) -> bytes:
    nodes = "".join(f"n {node}\n" for node in (np.flatnonzero(labels) + 1).tolist())
    return f"c the capacity of the cut, then the nodes on the source's side\ns {value}\n{nodes}".encode()

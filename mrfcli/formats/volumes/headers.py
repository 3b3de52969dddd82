"""The text headers of NRRD and MetaImage, for the fields that ITK does not expose."""

import re
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

NRRD_SUFFIXES = (".nrrd", ".nhdr")
METAIMAGE_SUFFIXES = (".mha", ".mhd")
MAX_HEADER_BYTES = 1 << 20
MAX_DATA_FILES = 1 << 16


def _read_header_lines(path: Path) -> list[str]:
    """Return the lines at the start of `path`. Those after the header are meaningless."""
    with path.open("rb") as stream:
        return re.split(r"\r?\n", stream.read(MAX_HEADER_BYTES).decode(errors="surrogateescape"))


def read_nrrd_fields(path: Path) -> dict[str, str]:
    """Return the fields (`name: value`) and the key-value pairs (`key:=value`)."""
    matches = (re.fullmatch(r"([^#:]+):[= ](.*)", line) for line in takewhile(bool, _read_header_lines(path)))
    return {match[1]: match[2].strip() for match in matches if match}


def list_data_files(path: Path) -> list[Path]:
    """Return the detached data files that the header `path` names, or [] for any other file or an unreadable one."""
    if path.suffix.lower() not in (*NRRD_SUFFIXES, *METAIMAGE_SUFFIXES):
        return []
    is_nrrd = path.suffix.lower() in NRRD_SUFFIXES
    with suppress(OSError, TypeError, ValueError):
        lines = iter(_read_header_lines(path))
        for line in takewhile(bool, lines) if is_nrrd else lines:
            if match := re.fullmatch(r"\s*(?:data ?file:|ElementDataFile\s*=)\s*(.*?)\s*", line, re.IGNORECASE):
                names = [match[1]] if match[1].upper() != "LOCAL" else []
                if re.fullmatch(r"LIST(\s.*)?", match[1]):  # one name on each remaining line
                    names = list(filter(None, map(str.strip, lines)))
                elif pattern := re.fullmatch(r"(.*%\d{0,2}[di].*?)((?:\s+-?\d+){2,4})", match[1]):
                    first, last, step, *_ = *map(int, pattern[2].split()), 1
                    numbers = range(first, last + (1 if step > 0 else -1), step)[:MAX_DATA_FILES]
                    names = [pattern[1] % number for number in numbers]
                return [path.parent / name for name in names if "\0" not in name]
    return []

"""Open input files so that every failure becomes a one-line InputError that names the file."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from mrfcli.errors import InputError, MrfError
from mrfcli.runtime.memory import MemoryLimitError, require_memory

DECOMPRESSION_MODULES = {".gz": "gzip", ".xz": "lzma", ".bz2": "bz2"}
CHUNK_BYTES = 1 << 22


@contextmanager
def prefix_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if not str(error).startswith(str(path)):
            MrfError.__init__(error, t"{path}: {error}")  # in place, so that the error keeps its type
        raise


@contextmanager
def open_input(path: Path, file_kind: str) -> Iterator[BinaryIO]:
    """Open `path` for reading. Pass libraries this stream and never the name, which some would fetch as a URL."""
    try:
        stream = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None
    with stream, convert_decoder_errors(path, file_kind):
        yield stream


@contextmanager
def convert_decoder_errors(path: Path, file_kind: str) -> Iterator[None]:
    with prefix_errors(path):
        try:
            yield
        except InputError, MemoryError:
            raise
        except Exception as error:  # decoders raise nearly every exception type on corrupt data
            reason = " ".join(str(error).split()) or type(error).__name__
            raise InputError(f"not a readable {file_kind} ({reason})") from None


def read_text(path: Path, file_kind: str, max_bytes: int) -> str:
    """Read UTF-8, or UTF-16 with a byte-order mark, and normalize the line endings."""
    with open_input(path, file_kind) as stream:
        data = stream.read(max_bytes + 1)
        if len(data) > max_bytes:
            raise InputError(f"larger than the limit of {max_bytes >> 20} MiB for a {file_kind}")
        return _decode_text(data)


def read_numeric_text(path: Path, file_kind: str, memory_per_byte: int, memory_per_number: int) -> str:
    """Read an optionally compressed text, checking after each chunk that the memory to parse it is available."""
    chunks = []
    required_bytes = 0
    module_name = DECOMPRESSION_MODULES.get(path.suffix.lower())
    with open_input(path, file_kind) as stream:
        source = import_module(module_name).open(stream) if module_name else stream
        while chunk := source.read(CHUNK_BYTES):
            separator_count = sum(map(chunk.count, (b" ", b"\n", b"\t")))
            required_bytes += memory_per_byte * len(chunk) + memory_per_number * separator_count
            chunks.append(chunk)
            try:
                require_memory(required_bytes)
            except MemoryLimitError:  # report the requirement extrapolated to the entire file
                require_memory(required_bytes * path.stat().st_size // stream.tell())
        data = b"".join(chunks)
        chunks.clear()
        return _decode_text(data)


def _decode_text(data: bytes) -> str:
    encoding = "utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    # surrogateescape keeps the bytes of other encodings, which are harmless in comments and round-trip in file names.
    return data.decode(encoding, "surrogateescape").replace("\r\n", "\n").replace("\r", "\n")

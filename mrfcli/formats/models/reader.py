"""Read a model file, in the format that its suffix names, as an energy."""

from pathlib import Path

from mrfcli.energy.model import Energy
from mrfcli.errors import InputError, Option
from mrfcli.formats.models.dimacs import read_dimacs
from mrfcli.formats.models.uai import read_evidence, read_uai
from mrfcli.formats.numpy_io import read_npz
from mrfcli.formats.streams import DECOMPRESSION_MODULES, prefix_errors
from mrfcli.runtime.memory import require_memory

OPTIONAL_ARRAY_NAMES = ("weights", "distance", "offsets", "edges", "shape", "indices", "indptr", "label_count")
MODEL_FORMATS = {".npz": "npz", ".uai": "uai", ".lg": "uai", ".max": "dimacs", ".dimacs": "dimacs"}


def _get_model_suffix(path: Path) -> str:
    return (path.with_suffix("") if path.suffix.lower() in DECOMPRESSION_MODULES else path).suffix.lower()


def get_model_format(path: Path) -> str:
    if (suffix := _get_model_suffix(path)) not in MODEL_FORMATS:
        suffixes, compressions = ", ".join(MODEL_FORMATS), ", ".join(DECOMPRESSION_MODULES)
        raise InputError(f"{path}: a model must end in one of {suffixes}; a text format may add {compressions}")
    return MODEL_FORMATS[suffix]


def read_model(path: Path, evidence: Path | None = None) -> Energy:
    model_format = get_model_format(path)
    if evidence and model_format != "uai":
        raise InputError(t"{Option('evidence')} needs a UAI model")
    if model_format == "dimacs":
        return read_dimacs(path)
    if model_format == "uai":
        graph = read_uai(path, is_logarithmic=_get_model_suffix(path) == ".lg")
        require_memory(graph.estimate_padded_bytes())
        return graph.to_energy(read_evidence(evidence, graph.cardinalities) if evidence else {})
    arrays = read_npz(path, copy_count=2)  # validation copies the arrays
    with prefix_errors(path):
        if arrays.keys() - OPTIONAL_ARRAY_NAMES != {"unary"}:
            expected = f"a model has unary, and may have {', '.join(OPTIONAL_ARRAY_NAMES)}"
            raise InputError(f"holds {', '.join(arrays) or 'nothing'}; {expected}")
        return Energy(**arrays)  # type: ignore[arg-type]

"""Label images, volumes and graphs by minimizing Markov random field energies.

`stereo`, `segment` and `denoise` take arrays and return one. `Energy`, `minimize` and `Solver` are for your own models.
"""

from mrfcli.version import __version__ as __version__

# Imported on first use, so that `mrfcli --help` needs neither NumPy nor Numba.
lazy import mrfcli.terms as terms
lazy from mrfcli.api.solver import Solver, fuse, minimize, minimize_batch
lazy from mrfcli.api.tasks import Outputs, denoise, run_denoise, run_segment, run_stereo, segment, stereo
lazy from mrfcli.energy.model import Energy
lazy from mrfcli.energy.solution import BatchSolution, Solution
lazy from mrfcli.errors import InputError, NoSolutionError
lazy from mrfcli.formats.calibration.reader import read_calibration

__all__ = [
    "BatchSolution",
    "Energy",
    "InputError",
    "NoSolutionError",
    "Outputs",
    "Solution",
    "Solver",
    "denoise",
    "fuse",
    "minimize",
    "minimize_batch",
    "read_calibration",
    "run_denoise",
    "run_segment",
    "run_stereo",
    "segment",
    "stereo",
    "terms",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

"""Mean-field inference in a fully connected CRF (Krähenbühl and Koltun, 2011), with the names of `pydensecrf.densecrf`.

Arrays have one row per label or feature, and one column per variable. Each iteration sets the marginals to
Q = softmax(-unary - sum over the pairwise terms of compatibility @ GaussianFilter(Q)).
"""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from mrfcli.arrays import Array, Floats
from mrfcli.errors import InputError
from mrfcli.imaging.filters import compute_softmax
from mrfcli.imaging.permutohedral import PermutohedralLattice, Simplices, slice_lattice
from mrfcli.runtime.context import limit_resources
from mrfcli.runtime.threads import map_parallel, map_ranges

CHUNK_VALUES = 1 << 16  # small enough for the CPU cache


class KernelType(IntEnum):
    """The parameters of a kernel that learning may change. Inference is the same for all."""

    CONST_KERNEL = 0
    DIAG_KERNEL = 1
    FULL_KERNEL = 2


class NormalizationType(IntEnum):
    NO_NORMALIZATION = 0
    NORMALIZE_BEFORE = 1
    NORMALIZE_AFTER = 2
    NORMALIZE_SYMMETRIC = 3


CONST_KERNEL, DIAG_KERNEL, FULL_KERNEL = KernelType
NO_NORMALIZATION, NORMALIZE_BEFORE, NORMALIZE_AFTER, NORMALIZE_SYMMETRIC = NormalizationType
# The powers of the kernel's row sums that scale the filter's input and its output.
_EXPONENTS = {
    NO_NORMALIZATION: (0, 0),
    NORMALIZE_BEFORE: (-1, 0),
    NORMALIZE_AFTER: (0, -1),
    NORMALIZE_SYMMETRIC: (-0.5, -0.5),
}


def _check_array(name: str, value: Any, shape: Sequence[int | None], dtype: type = np.float32) -> Array:
    """Return the buffer `value` as an array, if it has `dtype` and `shape`, in which None is any length."""
    array = np.asarray(memoryview(value))
    if array.dtype != dtype:
        raise InputError(f"Buffer dtype mismatch for {name}, expected {np.dtype(dtype)} but got {array.dtype}")
    if array.ndim != len(shape) or any(
        size not in (None, actual) for size, actual in zip(shape, array.shape, strict=True)
    ):
        raise InputError(f"Bad shape for {name} (Need {str(tuple(shape)).replace('None', '?')}, got {array.shape})")
    return array


class Unary:
    energy: Floats


class ConstUnary(Unary):
    def __init__(self, u: Floats) -> None:
        self.energy = _check_array("unary energy", u, (None, None)).copy()


class LogisticUnary(Unary):
    def __init__(self, L: Floats, f: Floats) -> None:
        coefficients = _check_array("coefficients", L, (None, None))
        self.energy = coefficients @ _check_array("unary features", f, (coefficients.shape[1], None))


class _PairwiseTerm:
    def __init__(self, features: Floats, compatibility: Floats, normalization: NormalizationType) -> None:
        self._compatibility = compatibility  # a column is the diagonal of a matrix
        self._lattice = lattice = PermutohedralLattice(features)
        vertices, weights = lattice.simplices
        gain = np.float32(1 / (1 + 2.0 ** -len(features)))  # pydensecrf's, which only an unnormalized kernel retains
        row_sums = gain * slice_lattice(lattice.splat_and_blur(np.ones_like(features[:1])), lattice.simplices, 1).T
        input_exponent, output_exponent = _EXPONENTS[normalization]
        self._output_simplices = Simplices(vertices, weights * (gain * row_sums**output_exponent))
        weights *= row_sums**input_exponent

    def filter_marginals(self, marginals: Floats) -> Callable[[slice], Floats]:
        """Return a function that gives the expected pairwise cost of each label, for a range of the variables."""
        sums = self._lattice.splat_and_blur(marginals)

        def compute_costs(variables: slice) -> Floats:
            messages = slice_lattice(sums, self._output_simplices.select_points(variables), len(marginals))
            if self._compatibility.shape[1] > 1:
                return np.asarray(self._compatibility @ messages)
            return np.multiply(messages, self._compatibility, out=messages)

        return compute_costs


class DenseCRF:
    def __init__(self, nvar: int, nlabels: int) -> None:
        self._unary: Floats = np.zeros((nlabels, nvar), np.float32)
        self._terms: list[_PairwiseTerm] = []
        self._pending_terms: list[Callable[[], _PairwiseTerm]] = []  # built in parallel before their first use

    def setUnary(self, u: Unary) -> None:
        self._unary = _check_array("unary energy", u.energy, self._unary.shape)

    def setUnaryEnergy(self, u: Floats, f: None = None) -> None:
        if f is not None:
            raise NotImplementedError("setUnaryEnergy does not support f; use setUnary(LogisticUnary(u, f))")
        self.setUnary(ConstUnary(u))

    def addPairwiseEnergy(
        self, features: Floats, compat: Any, kernel: int = DIAG_KERNEL, normalization: int = NORMALIZE_SYMMETRIC
    ) -> None:
        """`compat` is the weight of a Potts term, the (L,) costs of equal labels, or the (L, L) costs of all pairs."""
        label_count, variable_count = self._unary.shape
        features = _check_array("pairwise energy", features, (None, variable_count)).copy()
        if not (len(features) and np.isfinite(features).all()):
            raise InputError("the pairwise features must be finite, and their standard deviations nonzero")
        if isinstance(compat, Real):
            compatibility: Floats = np.full((label_count, 1), -float(compat), np.float32)
        elif np.ndim(compat) == 1:
            compatibility = _check_array("compat", compat, (label_count,))[:, None].copy()
        else:
            matrix = _check_array("compat", compat, (label_count, label_count))
            compatibility = (matrix + matrix.T) / 2
        KernelType(kernel)  # raises if it is invalid
        self._pending_terms.append(partial(_PairwiseTerm, features, compatibility, NormalizationType(normalization)))

    def inference(self, niter: int) -> Floats:
        """Return the (L, N) marginals after `niter` iterations."""
        with limit_resources():
            marginals, *workspaces = self.startInference()
            for _ in range(niter):
                self.stepInference(marginals, *workspaces)
        return marginals

    def startInference(self) -> tuple[Floats, Floats, Floats]:
        """Return the marginals of the unary energy alone, and two empty arrays for `stepInference`."""
        marginals = np.empty(self._unary.shape, np.float32)
        self._update_marginals(marginals, [])
        return marginals, np.empty((0, 0), np.float32), np.empty((0, 0), np.float32)

    def stepInference(self, Q: Floats, tmp1: Floats, tmp2: Floats) -> None:
        """Update `Q` in place. `tmp1` and `tmp2` are pydensecrf's workspaces, which are not needed."""
        with limit_resources():
            self._update_marginals(Q, self._filter_marginals(Q))

    def klDivergence(self, Q: Floats) -> float:
        """Return the divergence of `Q` from the model, less log Z. As in pydensecrf, each pair counts twice."""
        costs = sum((compute_costs(slice(None)) for compute_costs in self._filter_marginals(Q)), self._unary)
        return float(np.sum(Q * (np.log(np.maximum(Q, 1e-30)) + costs), dtype=np.float64))

    def _filter_marginals(self, marginals: Floats) -> list[Callable[[slice], Floats]]:
        _check_array("Q", marginals, self._unary.shape)
        self._terms += map_parallel(lambda build_term: build_term(), self._pending_terms)
        self._pending_terms.clear()
        return map_parallel(lambda term: term.filter_marginals(marginals), self._terms)

    def _update_marginals(self, marginals: Floats, cost_functions: list[Callable[[slice], Floats]]) -> None:
        def update_range(start: int, stop: int) -> None:
            logits = -self._unary[:, start:stop]
            for compute_costs in cost_functions:
                logits -= compute_costs(slice(start, stop))
            marginals[:, start:stop] = compute_softmax(logits)

        map_ranges(update_range, marginals.shape[1], CHUNK_VALUES // len(marginals))


class DenseCRF2D(DenseCRF):
    def __init__(self, w: int, h: int, nlabels: int) -> None:
        super().__init__(w * h, nlabels)
        self._shape = (h, w)

    def addPairwiseGaussian(
        self, sxy: Any, compat: Any, kernel: int = DIAG_KERNEL, normalization: int = NORMALIZE_SYMMETRIC
    ) -> None:
        self.addPairwiseEnergy(self._compute_positions(sxy), compat, kernel, normalization)

    def addPairwiseBilateral(
        self,
        sxy: Any,
        srgb: Any,
        rgbim: Array,
        compat: Any,
        kernel: int = DIAG_KERNEL,
        normalization: int = NORMALIZE_SYMMETRIC,
    ) -> None:
        colors = _check_array("pairwise bilateral", rgbim, (*self._shape, 3), np.uint8).reshape(-1, 3).T
        features = np.vstack([self._compute_positions(sxy), colors / np.asarray(srgb, np.float32).reshape(-1, 1)])
        self.addPairwiseEnergy(features, compat, kernel, normalization)

    def _compute_positions(self, sxy: Any) -> Floats:
        """Return the features x / sx and y / sy."""
        return np.indices(self._shape, np.float32)[::-1].reshape(2, -1) / np.asarray(sxy, np.float32).reshape(-1, 1)

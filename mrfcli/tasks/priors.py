"""Build the higher-order terms of an energy from a config."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from mrfcli.arrays import Array, Costs
from mrfcli.energy.grid import make_full_region
from mrfcli.energy.model import Term
from mrfcli.energy.terms import Connected, Cooccurrence, Envelopes, LabelCosts, Polynomial, Tight, robust_pn
from mrfcli.energy.terms.groups import RaggedArray
from mrfcli.errors import InputError, Option
from mrfcli.runtime.tiling import Region
from mrfcli.tasks.prior_config import ConsistencyConfig, PriorConfig, SolveConfig


def clip_box(box: Sequence[int | str], shape: Sequence[int]) -> Region:
    """Return the region of `shape` between the corners of `box`, each with x first. A 2-D box spans all slices."""
    text = ",".join(map(str, box))
    ndim = len(box) // 2
    if ndim > len(shape):
        raise InputError(f"the box {text} has six numbers, but this is an image, not a volume; give X0,Y0,X1,Y1")
    lengths = shape[-ndim:]
    starts = [_to_pixel_boundary(first, length, 0) for first, length in zip(box[:ndim][::-1], lengths, strict=True)]
    stops = [_to_pixel_boundary(last, length, 1) for last, length in zip(box[ndim:][::-1], lengths, strict=True)]
    sides = list(zip(starts, stops, lengths, strict=True))
    if any(start >= stop for start, stop, _ in sides):
        corners = "X0,Y0,X1,Y1" if ndim == 2 else "X0,Y0,Z0,X1,Y1,Z1"
        raise InputError(f"the box {text} is empty; give its corners as {corners}, not its width and height")
    if any(stop <= 0 or start >= length for start, stop, length in sides):
        raise InputError(f"the box {text} lies outside the image, which is {' x '.join(map(str, shape[::-1]))} pixels")
    slices = (slice(max(start, 0), min(stop, length)) for start, stop, length in sides)
    return (*make_full_region(shape[:-ndim]), *slices)


def _to_pixel_boundary(coordinate: int | str, length: int, index_offset: int) -> int:
    """Return the slice bound for a percentage of `length`, or for a pixel index plus `index_offset`."""
    return round(float(coordinate[:-1]) * length / 100) if isinstance(coordinate, str) else coordinate + index_offset


def _cast_to_integers_if_exact(values: ArrayLike) -> Costs:
    """Return int64 if all `values` are integers, so that an integer energy stays one, and otherwise float64."""
    array = np.asarray(values, np.float64)
    return array if (array % 1).any() else array.astype(np.int64)


def make_label_terms(config: PriorConfig, ids: Sequence[int], block_area: int = 1) -> list[Term]:
    """Return the terms on the label set. `ids` are the user's label ids; a pixel stands for `block_area` originals."""
    terms: list[Term] = []

    def scale_costs(costs: ArrayLike) -> Costs:
        return _cast_to_integers_if_exact(costs if block_area == 1 else np.floor_divide(costs, block_area))

    if config.label_cost:
        terms.append(LabelCosts(scale_costs([config.label_cost] * len(ids))))
    if config.label_subsets:
        if unknown := {label for subset in config.label_subsets for label in subset.labels} - set(ids):
            raise InputError(f"label_subsets names {min(unknown)}, which is none of the {len(ids)} labels")
        subsets = [[ids.index(label) for label in set(subset.labels)] for subset in config.label_subsets]
        terms.append(LabelCosts(scale_costs([subset.cost for subset in config.label_subsets]), subsets))
    if config.cooccurrence:
        if {len(row) for row in config.cooccurrence} != {len(config.cooccurrence)}:
            raise InputError("cooccurrence must be a square matrix")
        terms.append(Cooccurrence(scale_costs(config.cooccurrence)))
    return terms


def make_constraint_terms(config: PriorConfig, shape: tuple[int, ...], factors: Sequence[int] = (1, 1)) -> list[Term]:
    """Return the tightness and connectivity terms for an image that was downsampled by `factors` to `shape`."""
    terms: list[Term] = []
    if config.tight:
        if len(config.boxes) != 1 or len(shape) != 2:
            raise InputError(t"{Option('tight')} needs one {Option('box')}, on a grid")
        corners = zip(config.boxes[0], (factors[1], factors[0]) * 3, strict=False)
        box = [value if isinstance(value, str) else value // factor for value, factor in corners]
        rows, columns = clip_box(box, shape)
        margin_y, margin_x = (int(config.tight_margin * (side.stop - 1 - side.start)) for side in (rows, columns))
        top, left = rows.start + margin_y, columns.start + margin_x
        terms.append(Tight(top, left, rows.stop - 1 - margin_y, columns.stop - 1 - margin_x))
    if config.connected or config.points:
        terms.append(Connected([(y // factors[0], x // factors[1]) for x, y in config.points]))
    return terms


def make_region_terms(region_maps: Sequence[Array], label_count: int, consistency: ConsistencyConfig) -> list[Term]:
    """Return a robust P^n term per map, with a clique for each of its non-negative values."""
    terms: list[Term] = []
    for regions in region_maps:
        nodes = np.flatnonzero(regions >= 0)
        region_ids = regions.take(nodes)
        order = np.argsort(region_ids.astype(np.min_scalar_type(region_ids.max(initial=0))), kind="stable")
        sizes = np.diff(np.flatnonzero(np.diff(region_ids[order], prepend=-1, append=-1)))
        dissent = _cast_to_integers_if_exact(consistency.dissent)
        truncation = dissent * np.ceil(consistency.share * sizes).clip(None, sizes // 2).astype(np.int64)
        if sizes.size:
            terms.append(robust_pn(RaggedArray.from_sizes(sizes, nodes[order]), label_count, dissent, truncation))
    return terms


def make_explicit_terms(config: SolveConfig) -> list[Term]:
    terms: list[Term] = []
    if config.polynomial:
        costs = _cast_to_integers_if_exact([monomial.cost for monomial in config.polynomial]).tolist()
        terms.append(Polynomial(zip([monomial.nodes for monomial in config.polynomial], costs, strict=True)))
    if envelopes := config.envelopes:
        lines = [line for envelope in envelopes for line in envelope.lines]
        weights = [weight for envelope in envelopes for weight in envelope.weights or [1] * len(envelope.nodes)]
        coefficients = [line.slope for line in lines], [line.offset for line in lines], weights
        cliques = [envelope.nodes for envelope in envelopes]
        line_labels = [[line.label for line in envelope.lines] for envelope in envelopes]
        terms.append(Envelopes(cliques, line_labels, *map(_cast_to_integers_if_exact, coefficients)))
    return terms

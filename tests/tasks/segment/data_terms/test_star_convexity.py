import numpy as np
import pytest

from mrfcli.tasks.segment.config import BoundaryTermConfig
from mrfcli.tasks.segment.data_terms.star_convexity import HALF_VIOLATION_COST, StarConstraint
from mrfcli.tasks.segment.lattice import Lattice
from mrfcli.tasks.segment.pyramid import make_level


@pytest.mark.parametrize("label", [0, 1])
@pytest.mark.parametrize(("row", "violation_count"), [("0011100", 0), ("1111111", 0), ("1011100", 1), ("1011101", 2)])
def test_star_constraint_penalizes_each_gap_on_path_to_seed(label, row, violation_count):
    regions = np.full((1, 7), -1, np.int16)
    regions[0, 3] = label
    level = make_level(np.zeros((1, 7, 1), np.uint8), regions, None, BoundaryTermConfig(), Lattice((1.0, 1.0)))
    energy = level.build_energy(np.zeros((2, 1, 7), np.int32))
    labels = np.array([[label if digit == "1" else 1 - label for digit in row]])
    actual = StarConstraint(level, label).constrain_energy(energy).evaluate(labels) - energy.evaluate(labels)
    assert actual == 2 * HALF_VIOLATION_COST * violation_count

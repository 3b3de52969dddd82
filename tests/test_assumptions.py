import pytest

from mrfcli.assumptions import Assumption, choose_reading, collect_assumptions, record_assumption
from mrfcli.errors import InputError, format_error
from mrfcli.runtime.context import limit_resources
from mrfcli.runtime.threads import map_parallel


def test_choose_reading_records_clear_winner():
    with collect_assumptions() as assumptions:
        assert choose_reading("axes", {"ZYX": 3, "XYZ": 1}, "edges align") == "ZYX"
    assert assumptions == [Assumption("axes", "ZYX", "edges align")]


def test_choose_reading_names_plausible_readings_when_ambiguous():
    with pytest.raises(InputError) as caught:
        choose_reading("axes", {"ZYX": 3, "XYZ": 2.5, "CYX": 0}, "the shape is a cube")
    assert format_error(caught.value).endswith("give --axes ZYX or --axes XYZ")


def test_collect_assumptions_sorts_and_merges_those_of_threads():
    with limit_resources(3), collect_assumptions() as assumptions:
        map_parallel(lambda value: record_assumption("nodata", value, ""), [2, 1, 2, 1])
    assert [assumption.value for assumption in assumptions] == [1, 2]

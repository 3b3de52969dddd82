import pickle

import pytest

from mrfcli.errors import InputError, Option, UnsupportedEnergyError, format_error


@pytest.mark.parametrize(
    ("option", "flag", "keyword"),
    [
        (Option("max_memory"), "--max-memory", "max_memory="),
        (Option("solver", "auto"), "--solver auto", 'solver="auto"'),
        (Option("disparities", (0, 63)), "--disparities 0:63", "disparities=(0, 63)"),
        (Option("network.kind", "classes"), "--set network.kind=classes", 'network={"kind": "classes"}'),
    ],
)
def test_error_formats_option_for_each_interface(option, flag, keyword):
    inner = InputError(t"give {option}")
    error = InputError(t"{'--a.png'}: {inner}")
    assert format_error(error) == f"--a.png: give {flag}"
    assert str(error) == f"--a.png: give {keyword}"


def test_error_keeps_options_through_pickling():
    error = pickle.loads(pickle.dumps(UnsupportedEnergyError("pd2", "a metric", "trws")))
    assert isinstance(error, UnsupportedEnergyError)
    assert format_error(error) == "solver pd2 needs a metric; use --solver trws"

"""The public namespace: doctests, help, reprs, pickling, and errors in Python's spelling."""

import doctest
import pickle

import naive
import numpy as np
import pytest
import scenes

import mrfcli
from mrfcli.errors import Message, Option
from mrfcli.solvers.settings import SolverSettings
from mrfcli.tasks.denoise.config import DenoiseConfig
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.tasks.stereo.config import StereoConfig

PUBLIC_CALLABLES = {
    name: getattr(module, name)
    for module in (mrfcli, mrfcli.terms)
    for name in module.__all__
    if name not in ("terms", "Solution", "Outputs") and not name.endswith("Error")
}


@pytest.mark.parametrize("name", PUBLIC_CALLABLES)
def test_docstring_examples_pass(name):
    runner = doctest.DocTestRunner()
    for test in doctest.DocTestFinder().find(
        PUBLIC_CALLABLES[name], globs={"np": np, "mrfcli": mrfcli, **PUBLIC_CALLABLES}
    ):
        runner.run(test)
    assert runner.tries
    assert not runner.failures


def test_dir_lists_the_public_names():
    assert dir(mrfcli) == sorted([*mrfcli.__all__, "__version__"])
    assert all(hasattr(mrfcli, name) for name in dir(mrfcli))


@pytest.mark.parametrize(
    ("name", "config_type"),
    [("stereo", StereoConfig), ("segment", SegmentConfig), ("denoise", DenoiseConfig), ("minimize", SolverSettings)],
)
def test_docstring_lists_every_config_key(name, config_type):
    section = getattr(mrfcli, name).__doc__.partition("Other Parameters\n")[2].partition("\nReturns\n")[0]
    actual = {line.split()[0] for line in section.splitlines() if line[:1].isalpha()}
    assert actual == set(config_type.__struct_fields__) - {"name", "certify"}


@pytest.fixture
def public_objects():
    energy = naive.make_random_energy(0, shape=(50, 50)).with_terms([mrfcli.terms.LabelCosts([1, 2, 3])])
    return energy, mrfcli.minimize(energy), mrfcli.run_segment(scenes.make_disc()[0], classes=2)


def test_repr_is_short(public_objects):
    for value in (*public_objects, mrfcli.Solver(public_objects[0])):
        assert len(repr(value)) < 200


def test_pickle_round_trips_energy_and_results(public_objects):
    for value in public_objects:
        assert repr(pickle.loads(pickle.dumps(value))) == repr(value)


@pytest.mark.parametrize(
    "call",
    [
        lambda: mrfcli.minimize(naive.make_random_energy(0), "mincut"),
        lambda: mrfcli.minimize(naive.make_random_energy(0), max_memory=10),
        lambda: mrfcli.Solver(naive.make_random_energy(0), "qpbo").minimize(),
        lambda: mrfcli.segment(scenes.make_disc()[0]),
        lambda: mrfcli.segment(scenes.make_disc()[0], tight=True),
        lambda: mrfcli.stereo(np.zeros((9, 9))),
        lambda: mrfcli.denoise(np.zeros((5, 6, 7, 8, 9))),
    ],
)
def test_input_error_names_keywords_and_pickles(call):
    with pytest.raises(mrfcli.InputError, match=r"\w=") as caught:
        call()
    assert "--" not in str(caught.value)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (type(copy), str(copy)) == (caught.type, str(caught.value))


def test_message_formats_options_as_keywords():
    message = Message(
        t"try {Option('disparities', (-3, 40))}, {Option('preset', 'fast')}, "
        t"{Option('templates.scales', 0.5)} or {Option('max_memory')}"
    )
    assert str(message) == 'try disparities=(-3, 40), preset="fast", templates={"scales": 0.5} or max_memory='


def test_run_segment_report_equals_command_report(shell):
    scenes.save_image("disc.png", image := scenes.make_disc()[0])
    expected = shell.run_json("segment disc.png -o o.png --classes 2")
    actual = mrfcli.run_segment(image, classes=2).report
    assert actual | {"seconds": 0} == expected | {"seconds": 0}


@pytest.mark.parametrize(
    ("name", "value", "filled_value", "options"),
    [
        ("previous", 7, 0, {}),
        ("regions", 7, -1, {"classes": 2}),
        ("shape_costs", -(10**6), np.inf, {"shapes": [np.ones((4, 4))]}),
    ],
)
def test_run_segment_fills_masked_entries(name, value, filled_value, options):
    image = np.pad(np.full((4, 4), 200, np.uint8), 6)
    is_masked = np.indices(image.shape).max(0) < 9

    def compute_energy(array):
        return mrfcli.run_segment(image, **{name: [array] if name == "regions" else array}, **options).report["energy"]

    unmasked = np.where(is_masked, value, image > 0)
    expected = compute_energy(np.where(is_masked, filled_value, unmasked))
    assert compute_energy(np.ma.masked_array(unmasked, is_masked)) == expected != compute_energy(unmasked)

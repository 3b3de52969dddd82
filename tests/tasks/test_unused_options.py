import numpy as np
import pytest
import scenes
from msgspec.inspect import type_info

import mrfcli
from mrfcli.jobs.commands import COMMANDS
from mrfcli.schema import flatten_fields
from mrfcli.tasks.config import resolve_config
from mrfcli.tasks.unused_options import CONFLICTS, REQUIREMENTS, list_unused_option_warnings


def test_requirements_name_existing_options():
    names = {name for spec in COMMANDS.values() for name in spec.file_keys}
    names |= {".".join(key) for spec in COMMANDS.values() for key in flatten_fields(type_info(spec.config_type))}
    for key, options in (*REQUIREMENTS.items(), *CONFLICTS.items()):
        assert {key, *(option.partition("=")[0] for option in options)} <= names


@pytest.mark.parametrize("preset", ["fast", "default", "best"])
@pytest.mark.parametrize("command", COMMANDS)
def test_preset_has_no_unused_option(command, preset):
    assert not list(list_unused_option_warnings(resolve_config(COMMANDS[command].config_type, {"preset": preset}), []))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"shape_costs": np.ones((8, 8))}, ["shape_costs has no effect without shapes"]),
        ({"network": {"kind": "logits"}}, ["network has no effect without probabilities"]),
        ({"solver": {"mu": 0.5}}, ["solver.mu has no effect without solver.name=pd2"]),
        ({"superpixels": True, "superpixel_counts": [4]}, []),
    ],
)
def test_segment_warns_of_unused_option(options, expected):
    image = np.uint8(200) * (np.indices((8, 8))[0] > 3)
    assert mrfcli.run_segment(image, classes=2, **options).report["warnings"] == expected


@pytest.mark.parametrize(
    ("command", "options", "expected"),
    [
        ("solve", {"solver": {"name": "trws", "effort": 1}}, ["solver.effort has no effect without solver.name=auto"]),
        ("solve", {"solver": {"name": "trws", "passes": 1}}, ["solver.passes has no effect with solver.name=trws"]),
        ("solve", {"solver": {"name": "trws", "passes": 200}, "preset": "best"}, []),
        ("solve", {"solver": {"name": "fastpd", "iterations": 9, "certify": True}}, []),
        ("denoise", {"patches": {"search": 0, "passes": 3}}, ["patches.passes has no effect without patches.search"]),
        ("denoise", {"patches": {"search": 0}, "preset": "fast"}, []),
        ("stereo", {"max_labels": 8, "refine": {"guide": False}}, ["max_labels has no effect with refine.guide=False"]),
    ],
)
def test_unused_option_warnings_name_dependency(command, options, expected):
    assert list(list_unused_option_warnings(resolve_config(COMMANDS[command].config_type, options), [])) == expected


def test_previous_overrides_probabilities_with_warning():
    config = resolve_config(COMMANDS["segment"].config_type)
    actual = list_unused_option_warnings(config, ["previous", "probabilities"])
    assert list(actual) == ["probabilities has no effect with previous"]


def test_command_warns_of_unused_option(shell):
    scenes.save_image("disc.png", scenes.make_disc()[0])
    result = shell("segment disc.png --classes 2 --no-soft-edge -o out.png")
    assert "Warning: soft_edge has no effect without cutout\n" in result.stderr

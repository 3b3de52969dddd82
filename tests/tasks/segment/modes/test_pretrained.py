"""These tests use the real model if it is in the local cache. They share one image, which is embedded once."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scenes
from PIL import Image

import mrfcli

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # from the imports

IMAGE = np.asarray(Image.open(Path(__file__).parents[4] / "sample_data/horses/a.jpg").convert("RGB"))
EXPECTED = np.asarray(Image.open(Path(__file__).parents[4] / "sample_data/horses/a_truth.png")) > 0
ROWS, COLUMNS = np.nonzero(EXPECTED)
BOX = (COLUMNS.min() - 3, ROWS.min() - 3, COLUMNS.max() + 3, ROWS.max() + 3)
FULL_BOX = (0, 0, IMAGE.shape[1] - 1, IMAGE.shape[0] - 1)
X, Y = int(np.median(COLUMNS)), int(np.median(ROWS))


@pytest.fixture(scope="module")
def model_directory():
    pytest.importorskip("transformers")
    hub = pytest.importorskip("huggingface_hub")
    weights_path = hub.try_to_load_from_cache("facebook/sam2.1-hiera-tiny", "model.safetensors")
    if not isinstance(weights_path, str):
        pytest.skip("run: hf download facebook/sam2.1-hiera-tiny")
    return Path(weights_path).parent


def compute_iou(mask):
    return np.logical_and(mask, EXPECTED).sum() / np.logical_or(mask, EXPECTED).sum()


def make_scribbles(x, y, scribble_id):
    scribbles = np.zeros(EXPECTED.shape, np.uint8)
    scribbles[y - 1 : y + 2, x - 10 : x + 10] = scribble_id
    return scribbles


@pytest.mark.parametrize(
    "prompts", [{"box": BOX}, {"box": FULL_BOX}, {"clicks": [(X, Y)]}, {"scribbles": make_scribbles(X, Y, 1)}]
)
def test_pretrained_finds_object_from_each_prompt(model_directory, prompts):
    assert compute_iou(mrfcli.segment(IMAGE, pretrained=model_directory, **prompts)) > 0.85


def test_pretrained_obeys_prompts_that_network_contradicts(model_directory):
    scribbles = make_scribbles(X, Y, 2) + make_scribbles(X, Y + 4, 1)
    mask = mrfcli.segment(IMAGE, box=BOX, scribbles=scribbles, clicks=[BOX[:2]], pretrained=model_directory)
    assert mask[BOX[1], BOX[0]]
    assert np.array_equal(mask[scribbles > 0] > 0, scribbles[scribbles > 0] == 1)


def test_pretrained_embeds_each_image_once(model_directory, monkeypatch):
    from mrfcli.tasks.segment.networks.pretrained import load_network

    mrfcli.segment(IMAGE, box=BOX, pretrained=model_directory)
    monkeypatch.setattr(load_network(str(model_directory)), "compute_embedding", lambda _: 1 / 0)
    assert mrfcli.segment(IMAGE.copy(), box=[BOX, (0, 0, 30, 30)], pretrained=model_directory)[Y, X] == 1
    with pytest.raises(ZeroDivisionError):
        mrfcli.segment(IMAGE ^ 1, box=BOX, pretrained=model_directory)


def test_pretrained_command_reports_its_stage(model_directory, shell):
    scenes.save_image("in.png", IMAGE)
    report = shell.run_json(f"segment in.png --click {X},{Y} --pretrained '{model_directory}' -o out.png")
    assert report["stages"][0] == "pretrained"
    assert compute_iou(scenes.load_image("out.png")) > 0.85


def test_pretrained_rejects_pickled_weights(model_directory, shell):
    scenes.save_image("in.png", IMAGE)
    Path("model").mkdir()
    for path in model_directory.glob("*.json"):
        path.copy_into("model")
    Path("model/pytorch_model.bin").write_bytes(b"")
    assert "safetensors format" in shell.run_expecting_error("segment in.png --click 5,5 --pretrained model -o o.png")


def test_pretrained_directory_is_relative_to_job_file(model_directory, shell):
    scenes.save_image("jobs/in.png", IMAGE)
    Path("jobs/model").mkdir()
    Path("jobs/model/config.json").write_text('{"model_type": "bert"}')
    job = {"command": "segment", "image": "in.png", "output": "o.png", "clicks": [[5, 5]], "pretrained": "model"}
    Path("jobs/jobs.yaml").write_text(json.dumps({"jobs": [job]}))
    assert "model_type is bert" in shell("batch jobs/jobs.yaml --jobs 1", 1).output


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--click 5,5", "pip install 'mrfcli[pretrained]'"),
        ("--background-click 5,5", "needs --box"),
        ("--classes 2", "cannot be combined"),
        ("--axes ZYX --click 1,1,1", "no 3-D form"),
    ],
)
def test_pretrained_rejects_invalid_job_without_importing_torch(tmp_path, options, expected):
    np.save(tmp_path / "in.npy", IMAGE[:20, :20].repeat(1 + ("ZYX" in options), 2))
    program = "import sys; sys.modules['torch'] = None; from mrfcli.cli.main import main; main()"
    arguments = f"segment in.npy --pretrained name -o out.npy --quiet {options}".split()
    result = subprocess.run([sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert expected in message

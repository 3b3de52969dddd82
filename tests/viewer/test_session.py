import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from mrfcli.errors import InputError
from mrfcli.formats.annotations.label_maps import read_label_ids
from mrfcli.tasks.segment.config import SegmentConfig
from mrfcli.viewer.hints import Hints
from mrfcli.viewer.session import EditSession

SAMPLE_DATA = Path(__file__).parents[2] / "sample_data"
SHAPE = (60, 90)


def make_rectangle(top, left, bottom, right, *slice_index):
    return tuple((*slice_index, *corner) for corner in ((top, left), (top, right), (bottom, right), (bottom, left)))


def add_strokes(hints, shape, *strokes):
    scribbles = np.zeros(shape, np.uint8)
    scribbles.put(*hints.get_strokes())
    for region, scribble_id in strokes:
        scribbles[region] = scribble_id
    painted = Hints.from_arrays(np.empty(0), np.empty(0), [], scribbles)
    return replace(hints, stroke_indices=painted.stroke_indices, stroke_ids=painted.stroke_ids)


def get_labels(session):
    return session.decode_labels(session.step.result.result().labels)


def assert_replay_matches(shell, session):
    session.save_files().result()
    expected = session.output_path.read_bytes()
    assert np.array_equal(read_label_ids(session.output_path), get_labels(session))
    session.output_path.unlink()
    shell(f"batch {next(session.output_path.parent.glob('*.job.yaml'))} -j 1")
    assert session.output_path.read_bytes() == expected


@pytest.fixture
def photo(shell):
    image = np.random.default_rng(0).integers(20, 40, (*SHAPE, 3), np.uint8)
    image[15:45, 10:40] += 150
    image[20:40, 60:80, 0] += 150
    Image.fromarray(image).save("photo.png")
    return Path("photo.png")


@pytest.mark.parametrize("suffix", [".png", ".tif", ".npy"])
def test_session_replays_corrections_to_the_same_bytes(shell, photo, suffix):
    Path("config.yaml").write_text("preset: fast\nsmoothness: {weight: 120}\ncolors: {rounds: 4}")
    session = EditSession(photo, Path(f"out/mask{suffix}"), config="config.yaml")
    session.add_step(hints := Hints(clicks=((30.2, 24.8),)))
    session.add_step(hints := add_strokes(hints, SHAPE, (np.s_[28:32, 65:75], 1)))
    session.add_step(replace(hints, background_clicks=((17.0, 12.0),)))
    assert get_labels(session)[[30, 22, 17], [25, 62, 12]].tolist() == [255, 255, 0]
    assert session.step.result.result().previous
    assert_replay_matches(shell, session)
    assert not session.has_unsaved_changes


def test_session_replays_several_boxes(shell, photo):
    session = EditSession(photo)
    session.add_step(hints := Hints(rectangles=(make_rectangle(8, 4, 52, 46), make_rectangle(48, 120, 12, 54))))
    session.add_step(add_strokes(hints, SHAPE, (np.s_[43:45, 60:70], 1), (np.s_[16:18, 12:20], 2)))
    assert get_labels(session)[[30, 30, 44, 17], [25, 70, 65, 15]].tolist() == [1, 2, 2, 0]
    assert_replay_matches(shell, session)


def test_session_replays_a_volume(shell):
    session = EditSession(SAMPLE_DATA / "phantom.nii.gz", Path("mask.nii.gz"))
    seeds = read_label_ids(SAMPLE_DATA / "phantom_seeds.nii.gz")
    session.add_step(hints := add_strokes(Hints(), seeds.shape, (seeds == 1, 1), (seeds > 1, 2)))
    session.add_step(replace(hints, background_clicks=(tuple(np.argwhere(get_labels(session))[0].tolist()),)))
    assert set(np.unique(get_labels(session))) == {0, 255}
    assert_replay_matches(shell, session)


def test_session_undoes_and_redoes_a_step(photo):
    session = EditSession(photo)
    session.add_step(Hints(clicks=((30, 25),)))
    session.save_files().result()
    session.add_step(Hints(clicks=((30, 25), (30, 70))))
    session.undo_step()
    assert (get_labels(session)[30, 70], session.has_unsaved_changes) == (0, False)
    session.redo_step()
    assert (get_labels(session)[30, 70], session.has_unsaved_changes) == (255, True)


def test_session_continues_after_hints_without_an_object(photo):
    session = EditSession(photo)
    session.add_step(hints := add_strokes(Hints(), SHAPE, (np.s_[3, 5:80], 2)))
    assert isinstance(session.step.result.exception(), InputError)
    session.add_step(add_strokes(hints, SHAPE, (np.s_[30, 15:35], 1)))
    assert get_labels(session)[[20, 5], [20, 5]].tolist() == [255, 0]


def test_session_default_output_replaces_no_file(photo):
    Path("photo_mask.png").touch()
    assert EditSession(photo).output_path.name == "photo_mask2.png"


def test_hints_are_no_correction_after_a_removal_or_a_new_box():
    earlier = add_strokes(Hints(clicks=((1, 1),)), SHAPE, (np.s_[3, 5:9], 2))
    assert replace(earlier, background_clicks=((2, 2),)).is_correction(earlier)
    assert not replace(earlier, clicks=((2, 2),)).is_correction(earlier)
    assert not replace(earlier, rectangles=(make_rectangle(0, 0, 5, 5),)).is_correction(earlier)
    assert not add_strokes(earlier, SHAPE, (np.s_[3, 5], 0)).is_correction(earlier)


@pytest.mark.parametrize(("slices", "expected"), [([4], (3, 2, 0, 7, 6, 9)), ([4, 8], (3, 2, 4, 7, 6, 8))])
def test_hints_make_one_box_in_a_volume(slices, expected):
    hints = Hints(rectangles=tuple(make_rectangle(2, 3, 6, 7, index) for index in slices))
    assert hints.make_inputs(SegmentConfig(), (10, 20, 30))[0].box == expected


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("missing.png", "no such file"), ("photo.png -o photo.png", "overwrite"), ("photo.png --set box=1,1,9,9", "box")],
)
def test_edit_rejects_bad_input_before_opening_a_window(shell, photo, arguments, expected):
    assert expected in shell(f"edit {arguments}", 2).stderr


def test_edit_names_the_missing_extra(shell, photo, monkeypatch):
    monkeypatch.setitem(sys.modules, "mrfcli.viewer.widget", None)
    (message,) = shell("edit photo.png", 2).stderr.splitlines()
    assert "mrfcli[viewer]" in message

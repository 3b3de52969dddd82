"""Drive the real napari window with mouse and key events. Without a screen, use `xvfb-run pytest -n0 tests/viewer`."""

import os
import subprocess
import sys
import time
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from threading import Event

import numpy as np
import pytest
from PIL import Image
lazy import napari
lazy from npe2 import PluginManager
lazy from qtpy.QtCore import QPoint, Qt
lazy from qtpy.QtTest import QTest
lazy from qtpy.QtWidgets import QApplication, QMessageBox

from mrfcli.viewer import session as session_module

pytestmark = [
    pytest.mark.skipif(not find_spec("napari"), reason="needs the extra viewer"),
    pytest.mark.skipif(sys.platform == "linux" and not os.environ.get("DISPLAY"), reason="needs a display"),
    pytest.mark.filterwarnings("ignore::DeprecationWarning:(?!mrfcli)"),  # napari's imports raise one of pydantic's
]


def wait_until(condition, timeout=300):
    deadline = time.monotonic() + timeout
    while QApplication.processEvents() or not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def drag_mouse(editor, tool, *pixels):
    """Press the button of `tool`, and drag through `pixels`, which are (row, column)."""
    editor.buttons[tool].click()
    canvas, camera = editor.window().findChild(napari.qt.QtViewer).canvas.native, editor.viewer.scene.camera
    offsets = (np.array(pixels) - camera.center[1:]) * camera.zoom
    points = [QPoint(round(canvas.width() / 2 + x), round(canvas.height() / 2 + y)) for y, x in offsets]
    QTest.mousePress(canvas, Qt.MouseButton.LeftButton, pos=points[0])
    for point in points[1:]:
        QTest.qWait(30)  # napari throttles mouse moves
        QTest.mouseMove(canvas, point)
    QTest.qWait(30)
    QTest.mouseRelease(canvas, Qt.MouseButton.LeftButton, pos=points[-1])
    QApplication.processEvents()
    return canvas


def get_shown_labels(editor):
    """Return the labels of the left and the right square."""
    wait_until(lambda: editor.status.text() != "Solving…")
    return editor.layers["result"].data[30, [25, 70]].tolist()


def answer_questions(monkeypatch, name):
    monkeypatch.setattr(QMessageBox, "question", lambda *_: getattr(QMessageBox.StandardButton, name))


@pytest.fixture
def editor(shell, monkeypatch):
    """Open the plug-in as napari's menu does, on a layer that napari has read."""
    image = np.random.default_rng(0).integers(20, 40, (60, 90, 3), np.uint8)
    image[15:45, 10:40] += 150
    image[20:40, 60:80, 0] += 150
    Image.fromarray(image).save("photo.png")
    viewer = napari.Viewer()
    if "mrfcli" not in PluginManager.instance():  # a checkout that is not installed has no entry point
        PluginManager.instance().register(str(files("mrfcli.viewer") / "napari.yaml"))
    viewer.open("photo.png")
    editor = viewer.window.add_plugin_dock_widget("mrfcli")[1]
    editor.buttons["Box"].click()
    QTest.qWait(50)
    yield editor
    answer_questions(monkeypatch, "Discard")
    viewer.close()


def test_editor_clicks_paints_undoes_and_saves(editor, shell):
    drag_mouse(editor, "Click object", (30, 25))
    assert get_shown_labels(editor) == [255, 0]
    canvas = drag_mouse(editor, "Paint object", (30, 65), (30, 75))
    assert get_shown_labels(editor) == [255, 255]
    QTest.keyClick(canvas, Qt.Key.Key_Z, Qt.KeyboardModifier.ControlModifier)
    assert get_shown_labels(editor) == [255, 0]
    assert not editor.layers["scribbles"].data.any()
    editor.buttons["Redo"].click()
    assert get_shown_labels(editor) == [255, 255]
    editor.buttons["Save"].click()
    wait_until(lambda: editor.status.text() != "Saving…")
    expected = Path("photo_mask.png").read_bytes()
    assert np.array_equal(Image.open("photo_mask.png"), editor.layers["result"].data)
    Path("photo_mask.png").unlink()
    shell("batch photo_mask.job.yaml")
    assert Path("photo_mask.png").read_bytes() == expected


def test_editor_gives_each_box_an_id_and_undoes_it(editor):
    drag_mouse(editor, "Box", (8, 4), (30, 30), (52, 46))
    assert get_shown_labels(editor) == [255, 0]
    drag_mouse(editor, "Box", (12, 54), (30, 70), (48, 86))
    assert get_shown_labels(editor) == [1, 2]
    editor.buttons["Undo"].click()
    assert (get_shown_labels(editor), len(editor.layers["boxes"].data)) == ([255, 0], 1)


def test_editor_accepts_hints_while_it_solves(editor, monkeypatch):
    can_solve, segment_raster = Event(), session_module.segment_raster
    monkeypatch.setattr(session_module, "segment_raster", lambda *args: can_solve.wait(60) and segment_raster(*args))
    drag_mouse(editor, "Click object", (30, 25))
    drag_mouse(editor, "Click object", (30, 70))
    assert editor.status.text() == "Solving…"
    can_solve.set()
    assert get_shown_labels(editor) == [255, 255]


def test_editor_asks_before_the_window_closes(editor, monkeypatch):
    drag_mouse(editor, "Click object", (30, 25))
    answer_questions(monkeypatch, "Cancel")
    assert not editor.window().close()
    assert editor.isVisible()
    assert not Path("photo_mask.png").exists()


def test_editor_offers_to_save_when_its_dock_closes(editor, monkeypatch):
    drag_mouse(editor, "Click object", (30, 25))
    answer_questions(monkeypatch, "Save")
    editor.viewer.window.remove_dock_widget(editor)
    assert Path("photo_mask.png").exists()


def test_edit_exits_with_one_line_without_a_display(tmp_path):
    np.save(tmp_path / "image.npy", np.eye(9))
    command = [sys.executable, "-m", "mrfcli", "edit", tmp_path / "image.npy"]
    result = subprocess.run(command, env=os.environ | {"QT_QPA_PLATFORM": "absent"}, capture_output=True, text=True)
    (message,) = result.stderr.splitlines()
    assert (result.returncode, "needs a display" in message) == (2, True)

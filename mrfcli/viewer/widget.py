"""The napari dock widget: layers for the hints and the result, and buttons that select napari's tools."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from pathlib import Path
from typing import Any

import napari
import numpy as np
from napari.qt import get_qapp
from qtpy.QtCore import QEvent, Qt, QtMsgType, Signal, qInstallMessageHandler
from qtpy.QtWidgets import QFileDialog, QGridLayout, QLabel, QMessageBox, QPushButton, QWidget

from mrfcli.errors import format_error
from mrfcli.imaging import previews
from mrfcli.viewer.hints import BACKGROUND_ID, OBJECT_ID, Hints
from mrfcli.viewer.session import EditSession

OBJECT_COLOR, BACKGROUND_COLOR, MASK_COLOR = "#00c8ff", "#ff3c3c", "yellow"
TOOLS = {  # the layer, its mode, and the id that it paints
    "Click object": ("object clicks", "add", None),
    "Click background": ("background clicks", "add", None),
    "Paint object": ("scribbles", "paint", OBJECT_ID),
    "Paint background": ("scribbles", "paint", BACKGROUND_ID),
    "Box": ("boxes", "add_rectangle", None),
    "Erase paint": ("scribbles", "erase", None),
}


class EditorWidget(QWidget):  # type: ignore[misc]
    callback_posted = Signal(object)  # runs a function of the worker thread in the window's thread

    def __init__(self, napari_viewer: Any, session: EditSession | None = None) -> None:
        super().__init__()
        self.viewer = napari_viewer
        self.session: EditSession | None = None
        self.layers: dict[str, Any] = {}
        self.buttons: dict[str, Any] = {}
        self._is_restoring = False
        self.callback_posted.connect(self._run_callback, Qt.ConnectionType.QueuedConnection)
        actions: dict[str, Callable[[], object]] = {name: partial(self.select_tool, name) for name in TOOLS}
        actions |= {"Undo": partial(self.move_in_history, EditSession.undo_step)}
        actions |= {"Redo": partial(self.move_in_history, EditSession.redo_step)}
        actions |= {"Solve again": partial(self.submit_hints, allows_correction=False), "Open…": self.open_image}
        actions |= {"Save": self.save_files, "Save as…": partial(self.save_files, asks_for_path=True)}
        layout = QGridLayout(self)
        for index, (name, action) in enumerate(actions.items()):
            self.buttons[name] = button = QPushButton(name, checkable=name in TOOLS, autoExclusive=True)
            button.clicked.connect(lambda _=False, action=action: self._run_callback(action))
            layout.addWidget(button, *divmod(index, 2))
        self.status = QLabel("Choose a tool.", wordWrap=True, textFormat=Qt.TextFormat.PlainText)
        layout.addWidget(self.status, layout.rowCount(), 0, 1, 2, Qt.AlignmentFlag.AlignTop)
        layout.setRowStretch(layout.rowCount() - 1, 1)
        if session:
            self.start_session(session)

    def _run_callback(self, callback: Callable[[], object]) -> None:
        try:
            callback()
        except (ValueError, RuntimeError, MemoryError, OSError) as error:
            self.status.setText(format_error(error))

    def _call_when_done(self, future: Future[Any], callback: Callable[[], object]) -> None:
        future.add_done_callback(lambda _: future.cancelled() or self.callback_posted.emit(callback))

    def open_image(self) -> None:
        """Open the file of napari's selected layer, or else ask for one. The job file needs a file to refer to."""
        layer = self.viewer.layers.selection.active
        name = (layer and layer.source.path) or QFileDialog.getOpenFileName(self, "Open an image or a volume")[0]
        if name and self.confirm_close():
            self.start_session(EditSession(Path(name)))

    def start_session(self, session: EditSession) -> None:
        viewer, image = self.viewer, session.image
        if self.session:
            self.session.close()
        for layer in filter(viewer.layers.__contains__, self.layers.values()):
            viewer.layers.remove(layer)
        self.session = session
        scale, ndim, size = image.voxel_size, image.spatial_ndim, max(max(image.shape) // 70, 2)
        if image.values.shape[-1] == 1:
            limits = previews.SOFT_TISSUE_RANGE if previews.has_hounsfield_units(image.values) else None
            display = {"data": image.values[..., 0], "rgb": False, "contrast_limits": limits}
        else:
            rgb = previews.to_rgb(image.values.reshape(-1, *image.values.shape[-2:]))
            display = {"data": rgb.reshape(*image.shape, 3), "rgb": True}
        mask_colors = dict(enumerate(previews.make_label_palette() / 255)) | {0: "transparent", 255: MASK_COLOR}
        stroke_colors = {OBJECT_ID: OBJECT_COLOR, BACKGROUND_ID: BACKGROUND_COLOR, None: BACKGROUND_COLOR}

        def add_labels(name: str, colors: dict[Any, Any], opacity: float) -> Any:
            colormap = {None: MASK_COLOR, 0: "transparent"} | colors
            data = np.zeros(image.shape, np.uint8)
            return viewer.add_labels(data, name=name, scale=scale, colormap=colormap, opacity=opacity)

        add_points = partial(viewer.add_points, ndim=ndim, scale=scale, size=1.5 * size, border_color="white")
        box_style = {"edge_color": OBJECT_COLOR, "face_color": "transparent", "edge_width": size / 4}
        self.layers = layers = {
            "image": viewer.add_image(**display, name=session.image_path.name, scale=scale),
            "result": add_labels("result", mask_colors, 0.4),
            "scribbles": add_labels("scribbles", stroke_colors, 0.9),
            "boxes": viewer.add_shapes(name="boxes", ndim=ndim, scale=scale, **box_style),
            "background clicks": add_points(name="background clicks", face_color=BACKGROUND_COLOR),
            "object clicks": add_points(name="object clicks", face_color=OBJECT_COLOR),
        }
        if image.metadata.geometry and image.metadata.geometry.has_position:  # the radiological convention
            affine = image.get_affine()  # from x, y, z to right, anterior, superior
            vertical, horizontal = "up" if affine[1:3, 1].sum() > 0 else "down", "left" if affine[0, 0] > 0 else "right"
            viewer.scene.camera.orientation2d = (vertical, horizontal)
        layers["result"].editable = False
        layers["scribbles"].brush_size = size
        layers["scribbles"].events.paint.connect(self._handle_layer_event)
        for name in ("boxes", "background clicks", "object clicks"):
            layers[name].events.data.connect(self._handle_layer_event)
        for layer in layers.values():  # these replace napari's undo, which covers only painting
            for keys, name in {"Control-Z": "Undo", "Control-Shift-Z": "Redo"}.items():
                layer.bind_key(keys, lambda _, name=name: self.buttons[name].click(), overwrite=True)
        self.buttons["Click object"].click()
        self._show_result()

    def select_tool(self, name: str) -> None:
        if not self.session:
            self.open_image()
        layer_name, mode, scribble_id = TOOLS[name]
        if (layer := self.layers.get(layer_name)) is None:
            return
        if layer not in self.viewer.layers:
            self.viewer.layers.append(layer)
        self.buttons[name].setChecked(True)
        self.viewer.layers.selection.active = layer
        layer.visible, layer.mode = True, mode
        if scribble_id:
            layer.selected_label = scribble_id

    def _handle_layer_event(self, event: Any) -> None:
        if not self._is_restoring and getattr(event, "action", "added") in ("added", "changed", "removed"):
            self.callback_posted.emit(self.submit_hints)  # napari may emit the event before it changes the data

    def submit_hints(self, allows_correction: bool = True) -> None:
        if not self.session:
            return
        names = ("object clicks", "background clicks", "boxes", "scribbles")
        hints = Hints.from_arrays(*(self.layers[name].data for name in names))
        if hints != self.session.step.hints or not allows_correction:
            self.session.add_step(hints, allows_correction)
            self._show_result()

    def move_in_history(self, move: Callable[[EditSession], None]) -> None:
        if not self.session:
            return
        move(self.session)
        hints, layers = self.session.step.hints, self.layers
        self._is_restoring = True
        for name, points in (("object clicks", hints.clicks), ("background clicks", hints.background_clicks)):
            layers[name].data = np.reshape(points, (-1, layers[name].ndim))
        layers["boxes"].data = list(map(np.array, hints.rectangles))
        scribbles = np.zeros(self.session.image.shape, np.uint8)
        scribbles.put(*hints.get_strokes())
        layers["scribbles"].data = scribbles
        self._is_restoring = False
        self._show_result()

    def _show_result(self) -> None:
        assert self.session
        future, layer = self.session.step.result, self.layers["result"]
        if not future.done():
            self.status.setText("Solving…")
            self._call_when_done(future, self._show_result)
        elif error := future.exception():
            layer.data = np.zeros_like(layer.data)
            self.status.setText(format_error(error))
        else:
            layer.data = self.session.decode_labels(future.result().labels)
            self.status.setText("\n".join(future.result().warnings) or "Up to date.")

    def save_files(self, asks_for_path: bool = False) -> None:
        if not (session := self.session):
            return
        if asks_for_path:
            if not (name := QFileDialog.getSaveFileName(self, "Save the result", str(session.output_path))[0]):
                return
            session.set_output_path(Path(name))
        self.status.setText("Saving…")
        future = session.save_files()
        self._call_when_done(future, lambda: self.status.setText(future.result() or f"Saved {session.output_path}"))

    def confirm_close(self, can_cancel: bool = True) -> bool:
        """Offer to save any unsaved changes. Return whether they were saved or discarded."""
        if not (self.session and self.session.has_unsaved_changes):
            return True
        button = QMessageBox.StandardButton
        choices = button.Save | button.Discard | (button.Cancel if can_cancel else button.NoButton)
        answer = QMessageBox.question(self, "mrfcli", f"Save {self.session.output_path}?", choices, button.Save)
        if answer == button.Save and (error := self.session.save_files().exception()):
            QMessageBox.warning(self, "mrfcli", f"Not saved: {format_error(error)}")
            return False
        return answer in (button.Save, button.Discard)

    def event(self, event: Any) -> Any:
        if event.type() == QEvent.Type.Show:
            window = self
            while window.parentWidget():
                window = window.parentWidget()
            window.installEventFilter(self)
        elif event.type() == QEvent.Type.ParentChange and not self.parentWidget():  # napari is removing the dock
            self.confirm_close(can_cancel=False)
            self.session = None
        return super().event(event)

    def eventFilter(self, _: Any, event: Any) -> bool:  # noqa: N802 (Qt's name)
        if event.type() != QEvent.Type.Close or self.confirm_close():
            return False
        event.ignore()
        return True


def run_viewer(session: EditSession, exit_without_display: Callable[[], None]) -> None:
    """Qt aborts the process if it cannot open a display, so `exit_without_display` must not return."""
    handler = qInstallMessageHandler(lambda kind, *_: exit_without_display() if kind == QtMsgType.QtFatalMsg else None)
    get_qapp()
    qInstallMessageHandler(handler)
    viewer = napari.Viewer(title=f"mrfcli: {session.image_path.name}")
    viewer.window.add_dock_widget(EditorWidget(viewer, session), name="mrfcli")
    napari.run()
    session.close()

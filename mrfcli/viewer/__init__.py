"""The napari plug-in of `mrfcli edit`. Only `widget` imports napari and Qt."""

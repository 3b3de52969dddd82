"""The interface of pydensecrf: `from mrfcli.interfaces.pydensecrf import densecrf, utils`."""

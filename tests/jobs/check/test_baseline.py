import zlib

import numpy as np

from mrfcli.imaging.geometry import Geometry
from mrfcli.imaging.raster import Metadata
from mrfcli.jobs.batch.job_file import Tolerance
from mrfcli.jobs.check.baseline import ResultSnapshot, serialize_metadata
from mrfcli.jobs.check.comparison import describe_changes


def test_snapshot_value_tolerance_covers_pixels_between_samples():
    labels = np.zeros((500, 500), np.int32)
    result = np.full((500, 500), 0.5, np.float32)
    tolerance = Tolerance(values=0.25)
    old = ResultSnapshot.from_result(0, labels, result, {})
    assert not list(describe_changes(old, ResultSnapshot.from_result(0, labels, result + 0.2, {}), tolerance))
    result[0, 0] += 1
    assert list(describe_changes(old, ResultSnapshot.from_result(0, labels, result, {}), tolerance))


def test_serialize_metadata_keeps_hash_of_stored_baselines():
    metadata = Metadata(nodata=7, dpi=(72.0, 96.5), resolution=((1, 2), (3, 4), 2), geo_tags=(1, "a"), exif=b"\0e")
    metadata = metadata._replace(imagej={"unit": "um"}, ome="<OME/>", geometry=Geometry((((1.0, 0.5),),), b"n+1"))
    expected = 0x99982D93  # computed by release 0.2.0
    assert zlib.crc32(serialize_metadata(metadata).encode()) == expected

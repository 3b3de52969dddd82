# Disparity, depth and a point cloud from a calibrated pair.
#
#   mrfcli stereo sample_data/motorcycle_left.png sample_data/motorcycle_right.png -c configs/stereo.yaml --calib sample_data/motorcycle_calib.txt -o out/disparity.pfm --point-cloud out/scene.ply

disparities: 0:63       # inclusive; leave it out to take the calibration's, or to have it estimated
cost: census            # the only cost that survives a change of exposure
smoothness:
  distance: linear      # min(|a - b|, cap)
  cap: 5
refine:
  plane_fusions: 12     # more fit slanted surfaces better, and take longer

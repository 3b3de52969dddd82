# The classic energy, solved by FastPD, with no refinement and a proof of how near the optimum it ends.
#
#   mrfcli stereo sample_data/motorcycle_left.png sample_data/motorcycle_right.png -c configs/stereo_textbook.yaml -o out/textbook.png --trace out/trace.png

disparities: 0:63
cost: birchfield-tomasi
smoothness: {distance: potts, cap: 2, weight: 8}
refine: {left_right: no, median: no, subpixel: no}
solver:
  name: fastpd
  certify: yes
  time_limit: 20        # seconds

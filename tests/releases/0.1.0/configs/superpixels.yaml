# Prefer one label within each superpixel, in two overlapping maps.
#
#   mrfcli segment sample_data/astronaut.png --scribbles sample_data/astronaut_scribbles.png -c configs/superpixels.yaml -o out/superpixels.png

superpixels: yes
superpixel_counts: [100, 400]
consistency:
  dissent: 12           # per pixel that differs from its region
  share: 0.25           # a region that is divided more than this costs no more

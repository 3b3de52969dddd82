# The two gray levels and the mask that explain the image best, among all of them.
#
#   mrfcli segment sample_data/coins.png -c configs/chan_vese.yaml -o out/coins.png

color_prior: chan-vese
chan_vese:
  length: 4000          # per pixel of boundary, in squared gray levels
search:
  method: branch-and-mincut  # or alternate, for a quick local optimum

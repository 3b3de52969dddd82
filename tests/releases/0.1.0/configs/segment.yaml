# Cut one coin out, given a box around it.
#
#   mrfcli segment sample_data/coins.png -c configs/segment.yaml -o out/coin.png --cutout out/coin_cutout.png

box: [300, 10, 370, 78] # x0, y0, x1, y1, inclusive
colors:
  components: 3         # Gaussians per label; a gray image needs few
smoothness:
  weight: 160           # raise it for a rounder outline

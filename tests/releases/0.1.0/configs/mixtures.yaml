# The best choice of Gaussians for each side and the mask, among all of them.
#
#   mrfcli segment sample_data/coins.png -c configs/mixtures.yaml -o out/coin_mixtures.png

color_prior: mixtures
box: [300, 10, 370, 78]
search:
  gaussians: 6          # each one more makes four times the candidates

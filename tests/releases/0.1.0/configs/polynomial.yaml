# Add monomials and an envelope to a model with two labels. Nodes are row * width + column.
#
#   mrfcli solve sample_data/threshold.npz -c configs/polynomial.yaml -o out/threshold.npy

polynomial:
  - {nodes: [0, 1, 50, 51], cost: -900}   # a reward if this corner is all 1
  - {nodes: [1224, 1225, 1226], cost: 400} # a positive one is not submodular, so auto takes qpbo
envelopes:
  - nodes: [100, 101, 102, 103]           # min(60 * the number of ones, 90)
    lines: [{label: 1, slope: 60}, {offset: 90}]

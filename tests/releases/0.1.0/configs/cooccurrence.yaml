# Make some labels dear to use together. Here the two darkest levels all but exclude each other.
#
#   mrfcli solve sample_data/levels.npz -c configs/cooccurrence.yaml -o out/levels.npy

cooccurrence:           # symmetric; the diagonal is a cost per label
  - [0, 9000, 0, 0, 0, 0, 0, 0]
  - [9000, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]
  - [0, 0, 0, 0, 0, 0, 0, 0]

# Examples with a truth, from which to learn a config.
#
#   mrfcli tune configs/examples.yaml -o out/tuned.yaml --trials 40

jobs:
  - command: segment
    image: ../sample_data/horses/*.jpg
    probabilities: ../sample_data/horses/*.npy
    truth: ../sample_data/horses/*_truth.png

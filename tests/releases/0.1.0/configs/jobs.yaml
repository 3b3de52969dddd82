# A batch: a pair with a limit for `check`, and a pattern swept over a parameter. Paths are relative to this file.
#
#   mrfcli batch configs/jobs.yaml --log out/jobs.results.jsonl

defaults:
  preset: fast
jobs:
  - command: stereo
    left: ../sample_data/*_left.png       # what the star matches is the job's {name}
    right: ../sample_data/*_right.png
    truth: ../sample_data/{name}_truth.png
    output: ../out/batch/{name}.pfm
    limits: {bad_1.0: 12}
  - command: denoise
    image: ../sample_data/camera_noisy.png
    sweep: {smoothness.weight: [2, 4]}
    output: ../out/batch/{name}_{weight}.png

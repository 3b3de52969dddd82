# Every command and solver, on the sample data. After a change that is meant to move results:
#
#   mrfcli check tests/regression/jobs.yaml --update

jobs:
  - &pair
    name: stereo-{preset}
    command: stereo
    left: ../../sample_data/motorcycle_left.png
    right: ../../sample_data/motorcycle_right.png
    truth: ../../sample_data/motorcycle_truth.png
    sweep: {preset: [fast, default]}
    limits: {bad_1.0: 12}
  - {<<: *pair, name: stereo-coarse, preset: fast, set: resolution=coarse, sweep: {}, limits: {}}
  - {<<: *pair, name: "stereo-{cost}", preset: fast, sweep: {cost: [birchfield-tomasi, absolute-difference]}, limits: {}}
  - {name: denoise-gray, command: denoise, image: ../../sample_data/camera_noisy.png, truth: ../../sample_data/camera.png, limits: {psnr: 29.5}}
  - {name: denoise-color, command: denoise, image: ../../sample_data/astronaut.png}
  - {name: clicks, command: segment, image: ../../sample_data/horses/a.jpg, clicks: [[50, 80]], background_clicks: [[170, 120]]}
  - {name: scribbles, command: segment, image: ../../sample_data/astronaut.png, scribbles: ../../sample_data/astronaut_scribbles.png}
  - {name: volume, command: segment, image: ../../sample_data/phantom.nii.gz, scribbles: ../../sample_data/phantom_seeds.nii.gz, truth: ../../sample_data/phantom_truth.nii.gz, limits: {dice: 0.9}}
  - {name: denoise-volume, command: denoise, image: ../../sample_data/phantom.nii.gz, preset: fast}
  - {name: logits, command: segment, image: ../../sample_data/horses/a.jpg, probabilities: ../../sample_data/horses/a.npy, truth: ../../sample_data/horses/a_truth.png, limits: {iou: 0.95}}
  - {name: superpixels, command: segment, image: ../../sample_data/astronaut.png, scribbles: ../../sample_data/astronaut_scribbles.png, superpixels: yes}
  - {name: annotations, command: segment, image: ../../sample_data/coins.png, classes: 2, annotations: coins.json}
  - {name: classes, command: segment, image: ../../sample_data/coins.png, classes: 6, label_cost: 20000}
  - {name: tiles, command: segment, image: ../../sample_data/coins.png, classes: 2, max_memory: 15MB}
  - {name: shapes, command: segment, image: ../../sample_data/hidden_horse.png, shapes: ../../sample_data/shapes, config: ../../configs/shapes.yaml}
  - {name: tight, command: segment, image: ../../sample_data/camera.png, config: ../../configs/tight.yaml}
  - name: coins-{config}
    command: segment
    image: ../../sample_data/coins.png
    sweep: {config: [../../configs/segment.yaml, ../../configs/connected.yaml, ../../configs/chan_vese.yaml, ../../configs/mixtures.yaml]}
  - name: levels-{solver}
    command: solve
    model: ../../sample_data/levels.npz
    sweep: {solver: [auto, fastpd, pd1, pd2, pd3a, pd3b, pd3c, trws, expansion, dual-decomposition]}
  - {name: stated-nodata, command: segment, image: ../../sample_data/camera.png, classes: 3, nodata: 255}
  - name: threshold-{solver}
    command: solve
    model: ../../sample_data/threshold.npz
    sweep: {solver: [mincut, nested-cuts, qpbo]}
  - name: sprinkler-{solver}
    command: solve
    model: ../../sample_data/sprinkler.uai
    evidence: ../../sample_data/sprinkler.evid
    sweep: {solver: [auto, lp, ilp]}
  - {name: pipes, command: solve, model: ../../sample_data/pipes.max, limits: {flow: {min: 19, max: 19}}}

# Find the best of all templates, poses and places by edges alone, with a proof.
#
#   mrfcli segment sample_data/hidden_horse.png --shapes sample_data/shapes -c configs/shapes.yaml -o out/horse.png --preview out/horse_preview.png

templates:
  mirror: yes
  scales: [0.8, 1, 1.2]
  rotations: [-10, 0, 10]  # degrees counterclockwise

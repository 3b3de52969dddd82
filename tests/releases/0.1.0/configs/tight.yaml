# The box was drawn tightly, so the object must come near all four of its sides.
#
#   mrfcli segment sample_data/camera.png -c configs/tight.yaml -o out/cameraman.png

box: [0, 60, 330, 511]
tight: yes
tight_margin: 0.06      # of the box's width and height

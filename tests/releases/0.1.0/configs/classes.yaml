# Offer twelve classes of color, and let a cost per label choose how many are used.
#
#   mrfcli segment sample_data/astronaut.png -c configs/classes.yaml -o out/classes.png

classes: 12
label_cost: 150000      # in the units of the energy: a class must save this much to stay
label_subsets:
  - {labels: [10, 11], cost: 50000}  # paid once, if either is used

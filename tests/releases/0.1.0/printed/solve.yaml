# Speed against quality. One of: best, default, fast.
preset: default

# How the energy is minimized.
solver:
  # The solver; auto picks the best for the energy. One of: auto, dual-decomposition, expansion,
  # fastpd, ilp, lp, mincut, nested-cuts, pd1, pd2, pd3a, pd3b, pd3c, qpbo, trws.
  name: auto
  # Also compute a tight lower bound on the energy.
  certify: false
  # Message passing stops when less than this share of the energy is left to gain. Set by the
  # preset.
  # tolerance: 0.0005
  # The most iterations of message passing or dual decomposition.
  iterations: 2000
  # The most passes of a move-making solver over the labels.
  passes: 200
  # pd2's parameter, at least dmin / (2 dmax).
  mu: 1.0
  # Seconds after which the best labeling so far is returned.
  time_limit: null
  # Larger grids are solved in overlapping bands; what cannot fit is refused.
  max_memory: 4GB

# The corners of a box around the object, inclusive, with x to the right.
box: null

# The object must reach all four sides of the box.
tight: false

# How far it may stay from a side, as a share of the box.
tight_margin: 0.06

# The object must be one piece.
connected: false

# Pixels that the piece must hold, as [[x, y], ...]. Implies connected.
points: []

# The cost of each label that is used, in the units of the energy.
label_cost: 0.0

# Costs paid once if any of some labels is used, as [{labels: [1, 2], cost: 500}, ...].
label_subsets: []

# A symmetric matrix of the costs of using two labels together, as [[0, 9], [9, 0]].
cooccurrence: []

# How strongly a region or a superpixel prefers one label.
consistency:
  # The cost of each pixel that differs from the majority of its region.
  dissent: 12.0
  # Once this share of a region dissents, more costs nothing.
  share: 0.25

# Costs paid if all of some nodes have label 1, as [{nodes: [0, 1, 2], cost: -3}, ...].
polynomial: []

# Cliques that cost their lowest line, as [{nodes: [0, 1], lines: [{label: 1, slope: -2, offset: 4},
# {offset: 3}]}, ...].
envelopes: []

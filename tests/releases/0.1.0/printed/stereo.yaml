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

# The range to search, inclusive. Estimated if absent.
disparities: null

# How pixels are compared. Only census survives a change of exposure. One of: absolute-difference,
# birchfield-tomasi, census.
cost: census

# --truth holds this many times the disparity: 256 for 16 bits, else 1.
truth_scale: null

# The pairwise term.
smoothness:
  # How the cost of an edge grows with the step in disparity. One of: linear, potts, quadratic.
  distance: linear
  # The largest distance, so that jumps stay affordable.
  cap: 5
  # The weight of an edge in a flat region. A mismatch costs about 50.
  weight: 10.0
  # The share of that weight left across a strong color edge.
  edge_share: 0.15
  # The color step, out of 255, at which an edge weakens.
  contrast: 5.0

# What is done to the solver's labels.
refine:
  # Solve the right view too, and fill the pixels on which the views disagree.
  left_right: true
  # Move jumps onto color edges by a weighted median.
  median: true
  # Smooth whole-pixel steps into fractions.
  subpixel: true
  # Cuts that fuse slanted planes into the result; needs left_right. Set by the preset.
  # plane_fusions: 30

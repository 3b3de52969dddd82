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

# The Gaussian noise, in the image's own units. Estimated if absent.
sigma: null

# Impulses are treated as missing; auto finds salt and pepper. One of: auto, gaussian, impulse.
noise: auto

# The most labels. No more are used than the type and the noise call for.
levels: 65536

# The data term: each pixel is drawn to the pixels with similar patches.
patches:
  # How far to look for similar patches. With 0, each pixel stands for itself alone. Set by the
  # preset.
  # search: 6
  # A patch is 2 * radius + 1 pixels wide.
  radius: 3
  # Raise it to count less similar patches, which smooths more.
  tolerance: 3.0

# The pairwise term.
smoothness:
  # The weight of an edge between similar patches, per unit of sigma.
  weight: 3.5
  # The reach of the edges: 0 gives 4 neighbors, 1 gives 8, and 2 gives 20.
  radius: 1
  # How an edge's cost grows with the step. Only linear is solved exactly. One of: linear, potts,
  # quadratic.
  distance: linear
  # The largest distance, in labels.
  cap: null

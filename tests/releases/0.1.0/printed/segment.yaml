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

# Divide the image into this many classes of color, or fewer with a label cost.
classes: null

# Find the best color model and the mask together. One of: chan-vese, mixtures.
color_prior: null

# Prefer one label within each superpixel.
superpixels: false

# About how many superpixels each of the overlapping maps has.
superpixel_counts: [200]

# The data term.
colors:
  # The cost per nat of a color's, or a given probability's, -log.
  weight: 8.0
  # Gaussians per label.
  components: 6
  # Rounds of cutting and fitting the colors again, on a small copy. Set by the preset.
  # rounds: 4

# The data term of geodesic distances.
distance:
  # The most that a pixel pays for being nearer to another label's strokes.
  scribbles: 40.0
  # The same for the known parts of a trimap.
  trimap: 68.0
  # The pull to the object on pixels that color edges cut off from the outside.
  box: 12.0

# Contrast-sensitive Potts on 8 neighbors.
smoothness:
  # The cost of parting two neighbors of the same color.
  weight: 160.0
  # The share of that cost left across a strong color edge.
  edge_share: 0.03
  # The squared color step at which an edge weakens, over its mean.
  contrast: 1.7

# Which scribbles are which, beside a box, a trimap or a binary prior.
strokes:
  # The id, or the color such as "#ff0000", of the object's strokes; by default id 1.
  object: null
  # The same for the background; by default id 2.
  background: null

# The shape prior of --shapes.
templates:
  # The cost of each pixel that differs from the template: 40 beside colors, or else 400. Lower is
  # slower.
  weight: null
  # Also try each template mirrored left to right.
  mirror: false
  # The sizes to try.
  scales: [1.0]
  # The angles to try, in degrees counterclockwise.
  rotations: [0.0]

# The energy of --color-prior chan-vese.
chan_vese:
  # The cost per pixel of boundary, in squared gray levels.
  length: 4000.0
  # The cost per pixel of object.
  area: 0

# How shape and color priors are searched.
search:
  # The proven optimum, or a quick local one. One of: alternate, branch-and-mincut. Set by the
  # preset.
  # method: branch-and-mincut
  # How many Gaussians the mixtures prior chooses from.
  gaussians: 8

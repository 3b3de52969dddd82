# Remove Gaussian noise of a known strength.
#
#   mrfcli denoise sample_data/camera_noisy.png -c configs/denoise.yaml -o out/camera.png --truth sample_data/camera.png

sigma: 25               # in the image's own units; leave it out to have it estimated
noise: gaussian
patches:
  search: 6             # how far to look for similar patches
smoothness:
  weight: 3.5           # raise it for flatter regions

# Segment a scan from seeds on a few slices. The output overlays the input in a viewer.
#
#   mrfcli segment sample_data/phantom.nii.gz --scribbles sample_data/phantom_seeds.nii.gz -c configs/volume.yaml -o out/organs.nii.gz

spacing: [3, 1, 1]   # Z, Y, X; needed only where the file does not say, or is wrong
distance:
  scribbles: 40      # lower it to trust the gray values more, and the nearness of seeds less
smoothness:
  weight: 200        # raise it for smoother surfaces

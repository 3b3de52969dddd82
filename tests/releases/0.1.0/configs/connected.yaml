# Two coins as one piece: the cheapest bridge between the two points becomes part of the object.
#
#   mrfcli segment sample_data/coins.png -c configs/connected.yaml -o out/two_coins.png

box: [245, 10, 370, 80]
connected: yes
points: [[276, 52], [334, 44]]  # x, y

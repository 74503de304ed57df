title: DOTA-v1.0
format: dota
classes:
  [plane, baseball-diamond, bridge, ground-track-field, small-vehicle, large-vehicle, ship, tennis-court,
   basketball-court, storage-tank, soccer-ball-field, roundabout, harbor, swimming-pool, helicopter]
# The labels of the 937 test images are withheld. These counts are the published ones.
counts:
  train: {images: 1411}
  val: {images: 458}
source: https://captain-whu.github.io/DOTA/dataset.html
credit: Xia et al., Wuhan University; for academic use
caveat: Horizontal boxes around the rotated labels, scored on whole images. Figures on the withheld test labels, on tiles or on rotated boxes are not comparable.

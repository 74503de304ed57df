title: DIOR
format: voc
classes:
  [airplane, airport, baseballfield, basketballcourt, bridge, chimney, dam, Expressway-Service-area,
   Expressway-toll-station, golffield, groundtrackfield, harbor, overpass, ship, stadium, storagetank,
   tenniscourt, trainstation, vehicle, windmill]
counts:
  train: {images: 5862, boxes: 32634}
  val: {images: 5863, boxes: 35439}
  test: {images: 11738, boxes: 124445}
source: https://drive.google.com/drive/folders/1UdlgHk49iu6WpcJ5467iT-UqNPpx__CC (unpack the four zips into one folder)
credit: Li et al., Northwestern Polytechnical University; CC BY-NC 4.0
caveat: Horizontal boxes, trained on train alone. Many published figures train on train and val together.

title: VisDrone2019-DET
format: visdrone
classes: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
counts:
  train: {images: 6471, boxes: 343205}
  val: {images: 548, boxes: 38759}
  test: {images: 1610, boxes: 75102}
source: https://github.com/VisDrone/VisDrone-Dataset (unpack trainset, valset and testset-dev into one folder)
credit: AISKYEYE team, Tianjin University; for academic use
caveat: The test split is test-dev. The official toolkit scores the same detections several points higher than COCO's protocol.

title: VisDrone2019-DET
format: visdrone
classes: [pedestrian, people, bicycle, car, van, truck, tricycle, awning-tricycle, bus, motor]
name_fields: [sequence]
counts:
  train:
    images: 6471
    per_class: [79337, 27059, 10480, 144867, 24956, 12875, 4812, 3246, 5926, 29647]
    ignored: 10345
    area: 840302643
  val:
    images: 548
    per_class: [8844, 5125, 1287, 14064, 1975, 750, 1045, 532, 251, 4886]
    ignored: 1410
    area: 58608920
  test:
    images: 1610
    per_class: [21006, 6376, 1302, 28074, 5771, 2659, 530, 599, 2940, 5845]
    ignored: 2445
    area: 126679232
downloads:
  - file: VisDrone2019-DET-train.zip
    size: 1549875511
    sha256: 86a77eba93137bfc16e4993860de9245b0675c0dba0d3ab98fb458699e256f84
    urls:
      - https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-train.zip
      - https://github.com/ultralytics/yolov5/releases/download/v1.0/VisDrone2019-DET-train.zip
      - https://drive.usercontent.google.com/download?id=1a2oHjcEcwXP8oUF95qiwrqzACb2YlUhn&export=download&confirm=t
  - file: VisDrone2019-DET-val.zip
    size: 81638851
    sha256: abeea063037e5d20398837deb11084e652402a34ddf4f207bdf541a6f2a35ef9
    urls:
      - https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-val.zip
      - https://github.com/ultralytics/yolov5/releases/download/v1.0/VisDrone2019-DET-val.zip
      - https://drive.usercontent.google.com/download?id=1bxK5zgLn0_L8x276eKkuYA_FzwCIjb59&export=download&confirm=t
  - file: VisDrone2019-DET-test-dev.zip
    size: 311251787
    sha256: b28a94b06dfd9e36ce77ff8155fb82b9d2c030f198a76105933bd56c6ea6a68d
    urls:
      - https://github.com/ultralytics/assets/releases/download/v0.0.0/VisDrone2019-DET-test-dev.zip
      - https://github.com/ultralytics/yolov5/releases/download/v1.0/VisDrone2019-DET-test-dev.zip
      # The publisher's own archive is packed differently.
      - url: https://drive.usercontent.google.com/download?id=1PFdW_VFSCfZ_sTSZAGjQdifF_Xd5mf0V&export=download&confirm=t
        size: 311045829
        sha256: 78b0c5078a14ee43d0b803a354e76016d7260d1704cfd1c2dc821858d839e261
source: https://github.com/VisDrone/VisDrone-Dataset
credit: AISKYEYE team, Tianjin University; for academic use
caveat: The test split is test-dev. The official toolkit scores the same detections several points higher than COCO's protocol.

title: HIT-UAV
format: voc
folder: normal_xml  # the JSON copy of the labels lacks the `difficult` flags
classes: [Person, Car, Bicycle, OtherVehicle, DontCare]
counts:
  train: {images: 2029, boxes: 17550}
  val: {images: 290, boxes: 2444}
  test: {images: 579, boxes: 4797}
source: https://github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset/releases/download/v1.2.1/HIT-UAV.zip
credit: Suo et al., Scientific Data 2023; CC BY 4.0
caveat: In the official split, 92% of test frames overlap a training frame, so scores mostly measure scenes seen in training.

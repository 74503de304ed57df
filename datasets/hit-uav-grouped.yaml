title: HIT-UAV (grouped split)
format: voc
folder: normal_xml  # the JSON copy of the labels lacks the `difficult` flags
classes: [Person, Car, Bicycle, OtherVehicle, DontCare]
name_fields: [time, altitude, angle, weather]
field_values: {time: {0: day, 1: night}}
# Whole capture groups, chosen so that each class, day and night, and low, middle and high flights are near 70/10/20.
split_lists: {train: hit-uav-grouped-train.txt, val: hit-uav-grouped-val.txt, test: hit-uav-grouped-test.txt}
counts:
  train:
    images: 2008
    per_class: [8939, 5098, 3416, 103, 107]
    ignored: 50
    area: 23245537
  val:
    images: 295
    per_class: [1054, 725, 517, 15, 14]
    ignored: 1
    area: 3537611
  test:
    images: 595
    per_class: [2234, 1481, 1031, 30, 27]
    ignored: 57
    area: 6391193
downloads:
  - file: HIT-UAV.zip
    size: 812468971
    urls:
      - https://github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset/releases/download/v1.2.1/HIT-UAV.zip
source: https://zenodo.org/records/7633134
credit: Suo et al., Scientific Data 2023; CC BY 4.0
caveat: This is uavbench's split, in which no capture group crosses splits. Its scores are not comparable with those on the official split.

title: HIT-UAV
format: voc
folder: normal_xml  # the JSON copy of the labels lacks the `difficult` flags
classes: [Person, Car, Bicycle, OtherVehicle, DontCare]
name_fields: [time, altitude, angle, weather]
field_values: {time: {0: day, 1: night}}
counts:
  train:
    images: 2029
    per_class: [8473, 5247, 3618, 102, 110]
    ignored: 78
    area: 23710171
  val:
    images: 290
    per_class: [1152, 719, 554, 12, 7]
    ignored: 16
    area: 3300581
  test:
    images: 579
    per_class: [2602, 1338, 792, 34, 31]
    ignored: 14
    area: 6163589
downloads:
  - file: HIT-UAV.zip
    size: 812468971
    urls:
      - https://github.com/suojiashun/HIT-UAV-Infrared-Thermal-Dataset/releases/download/v1.2.1/HIT-UAV.zip
source: https://zenodo.org/records/7633134
credit: Suo et al., Scientific Data 2023; CC BY 4.0
caveat: In the official split, 92% of test frames overlap a training frame. How much that raises the scores is not known. hit-uav-grouped keeps capture groups apart.

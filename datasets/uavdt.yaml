title: UAVDT
format: uavdt
classes: [car, truck, bus]
name_fields: [sequence]
# The lists name whole sequences. The dataset has no val split, so five of its 30 training sequences are held
# out. They hold 11% of those frames, and 11% to 13% of each class.
split_lists: {train: uavdt-train.txt, val: uavdt-val.txt, test: uavdt-test.txt}
counts:
  train:
    images: 21407
    per_class: [351484, 15591, 9354]
    ignored: 41223
    area: 601030721
  val:
    images: 2736
    per_class: [43149, 1900, 1433]
    ignored: 8174
    area: 63461860
  test:
    images: 16592
    per_class: [361055, 7595, 7234]
    ignored: 40990
    area: 479219309
downloads:
  - file: UAV-benchmark-M.zip
    urls:
      - https://drive.usercontent.google.com/download?id=1m8KA6oPIRK_Iwt9TYFquC87vBc_8wRVc&export=download&confirm=t
  - file: UAV-benchmark-MOTD_v1.0.zip
    urls:
      - https://drive.usercontent.google.com/download?id=19498uJd7T9w4quwnQEy62nibt3uyT9pq&export=download&confirm=t
  - file: M_attr.zip
    urls:
      - https://drive.usercontent.google.com/download?id=1qjipvuk3XE3qU3udluQRRcYuiKzhMXB1&export=download&confirm=t
source: https://sites.google.com/view/grli-uavdt
credit: Du et al., ECCV 2018; for research only
caveat: The test split is the official one, and five of the 30 training sequences are held out as val. Many papers use another split, of 23,258 and 15,069 images.

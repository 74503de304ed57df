title: NWPU VHR-10
format: nwpu
classes:
  [airplane, ship, storage tank, baseball diamond, tennis court, basketball court, ground track field, harbor,
   bridge, vehicle]
# The dataset ships no split. These lists hold each class within about 5 points of 60/20/20, and keep
# near-duplicate scenes together.
split_lists: {train: nwpu-vhr10-train.txt, val: nwpu-vhr10-val.txt, test: nwpu-vhr10-test.txt}
counts:
  train:
    images: 390
    per_class: [461, 187, 396, 254, 308, 97, 100, 145, 76, 373]
    ignored: 0
    area: 18481262
  val:
    images: 130
    per_class: [130, 64, 109, 66, 119, 34, 32, 44, 28, 96]
    ignored: 0
    area: 5768027
  test:
    images: 130
    per_class: [166, 51, 150, 70, 97, 28, 31, 35, 20, 129]
    ignored: 0
    area: 5902408
downloads:
  - file: NWPU VHR-10 dataset.zip
    size: 76822614
    sha256: 3e8c0299bad6b5d2b4d4034095c3581f50a02bc0dcb97fca70f6ad739f7cbf53
    urls:
      - https://hf.co/datasets/isaaccorley/vhr10/resolve/60ecc4be33609184e2224606858cd00b7daba8df/NWPU%20VHR-10%20dataset.zip
      - https://hf.co/datasets/torchgeo/vhr10/resolve/7e7968ad265dadc4494e0ca4a079e0b63dc6f3f8/NWPU%20VHR-10%20dataset.zip
source: https://1drv.ms/u/s!AmgKYzARBl5cczaUNysmiFRH4eE (a rar file, to be unpacked)
credit: Cheng et al., Northwestern Polytechnical University; CC BY-NC 4.0, for research only
caveat: The dataset has no official split. This is uavbench's 390/130/130 split, so published figures are not directly comparable.

title: NWPU VHR-10
format: nwpu
classes:
  [airplane, ship, storage tank, baseball diamond, tennis court, basketball court, ground track field, harbor,
   bridge, vehicle]
# The dataset ships no split. These lists hold each class within about 5 points of 60/20/20, and keep
# near-duplicate scenes together.
split_lists: {train: nwpu-vhr10-train.txt, val: nwpu-vhr10-val.txt, test: nwpu-vhr10-test.txt}
counts:
  train: {images: 390, boxes: 2397}
  val: {images: 130, boxes: 722}
  test: {images: 130, boxes: 777}
source: https://hf.co/datasets/isaaccorley/vhr10/resolve/60ecc4be33609184e2224606858cd00b7daba8df/NWPU%20VHR-10%20dataset.zip
credit: Cheng et al., Northwestern Polytechnical University; CC BY-NC 4.0, for research only
caveat: The dataset has no official split. This is uavbench's 390/130/130 split, so published figures are not directly comparable.

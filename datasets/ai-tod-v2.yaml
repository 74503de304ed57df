title: AI-TOD-v2
format: ai-tod
classes: [airplane, bridge, storage-tank, ship, swimming-pool, vehicle, person, wind-mill]
# These counts are as others report them. They tell the two versions apart.
counts:
  train: {images: 11214, boxes: 301534}
  val: {images: 2804, boxes: 75091}
  test: {images: 14018, boxes: 376121}
source: https://github.com/Chasel-Tsui/mmdet-aitod (labels for the images of ai-tod)
credit: Xu et al., Wuhan University; CC BY-NC-SA 4.0
caveat: Trained on train alone, while papers train on train and val together. The images are cut from other datasets, such as xView and DOTA, so weights from those may have seen the test images.

title: AI-TOD
format: ai-tod
classes: [airplane, bridge, storage-tank, ship, swimming-pool, vehicle, person, wind-mill]
# These counts are as others report them. They tell the two versions apart.
counts:
  train: {images: 11214, boxes: 282580}
  val: {images: 2804, boxes: 70424}
  test: {images: 14018, boxes: 347617}
source: https://github.com/jwwangchn/AI-TOD (its script needs xView's images)
credit: Wang et al., Wuhan University; CC BY-NC-SA 4.0
caveat: Trained on train alone, while papers train on train and val together. The images are cut from other datasets, such as xView and DOTA, so weights from those may have seen the test images.

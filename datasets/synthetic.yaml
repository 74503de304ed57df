title: Synthetic
format: synthetic
classes: [car, bus, boat]
scenes: {seed: 0, width: 128, height: 128}
counts:
  train: {images: 256}
  val: {images: 32}
  test: {images: 64}
caveat: The scenes are generated. They show that a model learns, not which model is better.

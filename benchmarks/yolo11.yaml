# Briefly trained weights for the speed benchmarks. An untrained network gives NMS no realistic work.
evaluation: {split: val}
recipes:
  brief:
    image_size: 480
    crop_size: 192
    epochs: 16
    batch_size: 8
    effective_batch_size: 8
    validate_every: 16
    optimizer: {kind: adamw, lr: 0.002}
variants:
  yolo11n: {model: "ultralytics:yolo11n", recipe: brief}
  yolo11s: {model: "ultralytics:yolo11s", recipe: brief}
tables:
  weights: {datasets: [nwpu-vhr10], columns: [ap50, ap]}

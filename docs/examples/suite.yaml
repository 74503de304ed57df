recipes:
  brief: {image_size: 128, epochs: 10, batch_size: 8, effective_batch_size: 8, optimizer: {kind: adamw},
          warmup_batches: 30, augment: {close_mosaic: 2}}
variants:
  yolo: {label: YOLOv13n, model: yolov13n, recipe: brief}
  my-yolo: {label: With my block, model: "./blocks.py:build_yolo", recipe: brief}
  my-detr: {label: RT-DETR with my block, model: "./blocks.py:build_detr", recipe: brief}
  my-net: {label: My network, model: "./net.py:build", args: {width: 48}, recipe: brief}
tables:
  mine: {datasets: [synthetic], baseline: yolo}

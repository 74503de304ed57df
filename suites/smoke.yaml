# The whole pipeline in a few minutes on a CPU, with nothing to download.
recipes:
  brief: &brief
    image_size: 128
    epochs: 6
    batch_size: 8
    effective_batch_size: 8
    optimizer: {kind: adamw, lr: 0.003}
    final_lr_fraction: 0.1
    warmup_epochs: 0.5
    warmup_min_batches: 0
    validate_every: 2
    augment: {close_mosaic: 2, scale: 0.2}
  brief-detr:
    <<: *brief
    epochs: 10
    optimizer: {kind: adamw, lr: 0.001}
variants:
  yolov13n: {label: YOLOv13n, model: yolov13n, recipe: brief}
  waveuav-yolo-n: {label: WaveUAV-YOLO-n, model: waveuav-yolo-n, recipe: brief}
  cgwt-small:
    label: CGWT-DETR, cut down
    model: rtdetr-r18
    args: {wtf: true, cgd: true, width: 64, queries: 30, decoder_layers: 2}
    recipe: brief-detr
tables:
  comparison:
    title: Smoke test
    datasets: [synthetic]
    baseline: yolov13n

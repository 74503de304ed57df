# A real comparison that a CPU can finish: the nano models at half size, from scratch.
recipes:
  quick:
    image_size: 320
    epochs: 50
    batch_size: 8
    effective_batch_size: 8
    optimizer: {kind: adamw, lr: 0.002}
variants:
  yolov13n: {label: YOLOv13n, model: yolov13n, recipe: quick}
  waveuav-yolo-n: {label: WaveUAV-YOLO-n, model: waveuav-yolo-n, recipe: quick}
tables:
  comparison:
    title: YOLOv13n and WaveUAV-YOLO-n on NWPU VHR-10
    datasets: [nwpu-vhr10]
    columns: [ap50, ap, ap75, params_m, gflops, fps]
    baseline: yolov13n

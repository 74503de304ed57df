# The NWPU rows of WaveUAV-YOLO's Table 4 at full length. The recipe is the waveuav suite's, but it validates less often.
evaluation: {split: test, conf: 0.001, iou: 0.6, max_det: 300}
recipes:
  yolo:
    image_size: 640
    epochs: 300
    batch_size: 16
    validate_every: 10
    optimizer: {kind: sgd, lr: 0.01, momentum: 0.98}
    augment: {mixup: 0.05, erasing: 0.4}
variants:
  yolov13s: {label: YOLOv13s, model: yolov13s, recipe: yolo}
  waveuav: {label: WaveUAV-YOLO, model: waveuav-yolo, recipe: yolo}
tables:
  nwpu:
    title: YOLOv13s and WaveUAV-YOLO on NWPU VHR-10, at full length
    datasets: [nwpu-vhr10]
    baseline: yolov13s
    protocol: ultralytics-8.3
    columns: [ap50, ap, ap50@coco, ap@coco, params_fused_m, gflops]
    reported:
      - {variant: yolov13s, source: &table4 "WaveUAV-YOLO, Table 4", values: {ap50: 88.00, ap: 53.05}}
      - {variant: waveuav, source: *table4, values: {ap50: 90.46, ap: 55.36}}

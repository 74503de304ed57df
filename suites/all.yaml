# Every model on seven datasets. Runs that the waveuav or cgwt suite has made are reused.
# DOTA needs tiles and has no test labels, so it has a suite of its own.
seeds: [0, 1, 2]

recipes:
  yolo:  # WaveUAV-YOLO's. What its paper leaves out is the YOLOv13 code's default.
    image_size: 640
    epochs: 300
    batch_size: 16
    precision: fp32
    optimizer: {kind: sgd, lr: 0.01, momentum: 0.98}
    augment: {mixup: 0.05, erasing: 0.4}
  detr:  # CGWT-DETR's Table 1, with its 2000 "warmup epochs" read as batches.
    image_size: 640
    resize: stretch
    epochs: 200
    batch_size: 2
    effective_batch_size: 2
    precision: fp32
    loss_scale: none
    optimizer: {kind: adamw, lr: 1e-4, momentum: 0.9, weight_decay: 1e-4}
    final_lr_fraction: 1.0
    warmup_batches: 2000
    clip_norm: 0.1
    augment: {mosaic: 0}
  kestrel: {epochs: 300, batch_size: 16, effective_batch_size: 16}  # the rest is Kestrel's own recipe

variants:
  kestrel-n: {label: Kestrel-n, model: kestrel-n, recipe: kestrel}
  kestrel-s: {label: Kestrel-s, model: kestrel-s, recipe: kestrel}
  yolov13n: {label: YOLOv13n, model: yolov13n, recipe: yolo}
  waveuav-n: {label: WaveUAV-YOLO-n, model: waveuav-yolo-n, recipe: yolo}
  yolov13s: {label: YOLOv13s, model: yolov13s, recipe: yolo}
  waveuav: {label: WaveUAV-YOLO, model: waveuav-yolo, recipe: yolo}
  rtdetr-r18: {label: RT-DETR-R18, model: rtdetr-r18, recipe: detr}
  cgwt-r18: {label: CGWT-DETR-R18, model: rtdetr-r18, args: {wtf: true, cgd: true}, recipe: detr}
  rtdetr-r50: {label: RT-DETR-R50, model: rtdetr-r50, recipe: detr}
  cgwt-detr: {label: CGWT-DETR, model: cgwt-detr, recipe: detr}
  rtdetr-l: {label: RT-DETR-L, model: rtdetr-l, recipe: detr}
  dfine-s: {label: D-FINE-S, model: "transformers:dfine-s", recipe: detr}
  deformable-detr: {label: Deformable DETR, model: "transformers:deformable-detr", recipe: detr}
  yolov5nu: {label: YOLOv5nu, model: "ultralytics:yolov5nu", recipe: yolo}
  yolov8n: {label: YOLOv8n, model: "ultralytics:yolov8n", recipe: yolo}
  yolov8s: {label: YOLOv8s, model: "ultralytics:yolov8s", recipe: yolo}
  yolov9t: {label: YOLOv9t, model: "ultralytics:yolov9t", recipe: yolo}
  yolov10n: {label: YOLOv10n, model: "ultralytics:yolov10n", recipe: yolo}
  yolov10s: {label: YOLOv10s, model: "ultralytics:yolov10s", recipe: yolo}
  yolo11n: {label: YOLO11n, model: "ultralytics:yolo11n", recipe: yolo}
  yolo11s: {label: YOLO11s, model: "ultralytics:yolo11s", recipe: yolo}
  yolo12s: {label: YOLO12s, model: "ultralytics:yolo12s", recipe: yolo}
  yolo26n: {label: YOLO26n, model: "ultralytics:yolo26n", recipe: yolo}
  yolo26s: {label: YOLO26s, model: "ultralytics:yolo26s", recipe: yolo}

tables:
  visdrone:
    title: Every model on VisDrone
    datasets: [visdrone]
    columns: [ap50, ap, ap_small, ap50@visdrone, ap@visdrone, params_fused_m, gflops, fps, fps@auto]
  dior:
    title: Every model on DIOR
    datasets: [dior]
    columns: &columns [ap50, ap, ap_small, params_fused_m, gflops, fps, fps@auto]
  nwpu-vhr10:
    title: Every model on NWPU VHR-10
    datasets: [nwpu-vhr10]
    columns: *columns
  hit-uav:
    title: Every model on HIT-UAV
    datasets: [hit-uav]
    columns: *columns
  uavdt:
    title: Every model on UAVDT
    datasets: [uavdt]
    columns: [ap50, ap, ap_small, ap@uavdt, params_fused_m, gflops, fps, fps@auto]
  ai-tod:
    title: Every model on AI-TOD
    datasets: [ai-tod]
    protocol: ai-tod
    columns: &tiny [ap50, ap, ap_under_8, ap_8_16, ap_16_32, ap_over_32, params_fused_m, gflops, fps, fps@auto]
  ai-tod-v2:
    title: Every model on AI-TOD-v2
    datasets: [ai-tod-v2]
    protocol: ai-tod
    columns: *tiny
  summary:
    title: Every model on every dataset
    kind: cross-dataset
    datasets: [visdrone, dior, nwpu-vhr10, hit-uav, uavdt, ai-tod, ai-tod-v2]

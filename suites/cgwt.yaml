# Every experiment of the CGWT-DETR paper. The figures under `reported` are the paper's own, with its
# fractions written as percentages. docs/cgwt-detr.md says where our reading differs from it.
seeds: [0, 1, 2]
evaluation: {split: test, conf: 0.001, iou: 0.7, max_det: 300}

recipes:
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
  yolo:  # The paper gives no recipe for its YOLO rows. This is our default one, for the paper's 200 epochs.
    epochs: 200

variants:
  rtdetr-r50: {label: RT-DETR-R50, model: rtdetr-r50, recipe: detr}
  wtf: {label: + WTF, model: rtdetr-r50, args: {wtf: true}, recipe: detr}
  cgd: {label: + CGD, model: rtdetr-r50, args: {cgd: true}, recipe: detr}
  cgwt-detr: {label: CGWT-DETR, model: cgwt-detr, recipe: detr}
  rtdetr-r18: {label: RT-DETR-R18, model: rtdetr-r18, recipe: detr}
  rtdetr-l: {label: RT-DETR-L, model: rtdetr-l, recipe: detr}
  deformable-detr: {label: Deformable DETR, model: "transformers:deformable-detr", recipe: detr}
  dfine-s: {label: D-FINE-S, model: "transformers:dfine-s", recipe: detr}
  yolov5nu: {label: YOLOv5nu, model: "ultralytics:yolov5nu", recipe: yolo}
  yolov8n: {label: YOLOv8n, model: "ultralytics:yolov8n", recipe: yolo}
  yolov9t: {label: YOLOv9t, model: "ultralytics:yolov9t", recipe: yolo}
  yolov10n: {label: YOLOv10n, model: "ultralytics:yolov10n", recipe: yolo}
  yolo11n: {label: YOLO11n, model: "ultralytics:yolo11n", recipe: yolo}

tables:
  settings:
    title: Training settings (Table 1)
    kind: settings
    datasets: [nwpu-vhr10]
    variants: [yolov5nu, yolov9t, rtdetr-l, rtdetr-r50, wtf, cgd, cgwt-detr]

  hit-uav-statistics:
    title: HIT-UAV (Table 2)
    kind: dataset
    datasets: [hit-uav]
    reported:
      - {label: train, source: &table2 "CGWT-DETR, Table 2",
         values: {images: 2029, Person: 8473, Car: 5247, Bicycle: 3618, OtherVehicle: 102, DontCare: 110}}
      - {label: val, source: *table2,
         values: {images: 290, Person: 1152, Car: 719, Bicycle: 554, OtherVehicle: 12, DontCare: 7}}
      - {label: test, source: *table2,
         values: {images: 579, Person: 2602, Car: 1338, Bicycle: 792, OtherVehicle: 34, DontCare: 31}}
      - {label: total, source: *table2,
         values: {images: 2898, Person: 12227, Car: 7304, Bicycle: 4964, OtherVehicle: 148, DontCare: 148}}

  nwpu-ablation:
    title: Ablation on NWPU VHR-10 (Table 3)
    datasets: [nwpu-vhr10]
    variants: &ablation [rtdetr-r50, wtf, cgd, cgwt-detr]
    baseline: rtdetr-r50
    protocol: ultralytics-8.3
    columns: [args.wtf, args.cgd, recipe.epochs, recipe.batch_size, precision, recall, ap50, ap, ap50@coco,
              ap@coco, gflops, params_m]
    notes:
      - &protocol >-
        The paper names no protocol. Its figures stand under ultralytics-8.3, which it most likely used.
      - &flops >-
        The paper's GFLOPs leave out attention and wavelet transforms, and include the 1x1 branches that folding
        removes from the baseline.
    reported:
      - {variant: rtdetr-r50, source: &table3 "CGWT-DETR, Table 3",
         values: {recipe.epochs: 200, recipe.batch_size: 2, precision: 89.1, recall: 97.0, ap50: 86.9, ap: 58.7,
                  gflops: 130.5, params_m: 42}}
      - {variant: wtf, source: *table3,
         values: {recipe.epochs: 200, recipe.batch_size: 2, precision: 89.0, recall: 80.8, ap50: 88.3, ap: 58.5,
                  gflops: 91.1, params_m: 36}}
      - {variant: cgd, source: *table3,
         values: {recipe.epochs: 200, recipe.batch_size: 2, precision: 88.0, recall: 87.2, ap50: 88.1, ap: 59.2,
                  gflops: 130.8, params_m: 42}}
      - {variant: cgwt-detr, source: *table3,
         values: {recipe.epochs: 200, recipe.batch_size: 2, precision: 89.1, recall: 78.9, ap50: 89.9, ap: 60.3,
                  gflops: 91.6, params_m: 36}}

  nwpu-classes:
    title: AP50 by class on NWPU VHR-10 (Table 4)
    datasets: [nwpu-vhr10]
    variants: [yolov5nu, yolov9t, rtdetr-l, rtdetr-r50, cgwt-detr]
    protocol: ultralytics-8.3
    kind: per-class
    baseline: rtdetr-r50
    columns: [ap50, ap, ap50@coco, ap@coco]
    notes: [*protocol, "Our YOLOv5nu is the anchor-free one; the paper does not say which YOLOv5n it ran."]
    reported:
      - {variant: yolov5nu, label: YOLOv5n, source: &table4 "CGWT-DETR, Table 4",
         values: {ap50.airplane: 98.7, ap50.ship: 92.6, ap50.storage tank: 99.3, ap50.baseball diamond: 99.6,
                  ap50.tennis court: 85.1, ap50.basketball court: 63.4, ap50.ground track field: 97.4,
                  ap50.harbor: 98, ap50.bridge: 64.1, ap50.vehicle: 61.8, ap50: 85.7, ap: 53.3}}
      - {variant: yolov9t, source: *table4,
         values: {ap50.airplane: 98, ap50.ship: 86, ap50.storage tank: 99.3, ap50.baseball diamond: 96.4,
                  ap50.tennis court: 87.4, ap50.basketball court: 69, ap50.ground track field: 98.3, ap50.harbor: 97,
                  ap50.bridge: 62.9, ap50.vehicle: 73.3, ap50: 86.8, ap: 55.1}}
      - {variant: rtdetr-l, source: *table4,
         values: {ap50.airplane: 97, ap50.ship: 81, ap50.storage tank: 97.5, ap50.baseball diamond: 94.4,
                  ap50.tennis court: 86, ap50.basketball court: 79.2, ap50.ground track field: 91.5,
                  ap50.harbor: 92.9, ap50.bridge: 68.1, ap50.vehicle: 80.0, ap50: 86.8, ap: 57.5}}
      - {variant: rtdetr-r50, source: *table4,
         values: {ap50.airplane: 97.3, ap50.ship: 86.1, ap50.storage tank: 96.5, ap50.baseball diamond: 96.3,
                  ap50.tennis court: 87.7, ap50.basketball court: 78.7, ap50.ground track field: 94.7,
                  ap50.harbor: 89.9, ap50.bridge: 59.8, ap50.vehicle: 82.3, ap50: 86.9, ap: 58.7}}
      - {variant: cgwt-detr, source: *table4,
         values: {ap50.airplane: 98.8, ap50.ship: 86.9, ap50.storage tank: 95.9, ap50.baseball diamond: 92.5,
                  ap50.tennis court: 93.9, ap50.basketball court: 88.5, ap50.ground track field: 95.1,
                  ap50.harbor: 98.3, ap50.bridge: 65.9, ap50.vehicle: 82.9, ap50: 89.9, ap: 60.3}}

  hit-uav-ablation:
    title: Ablation on HIT-UAV (Table 5)
    datasets: [hit-uav]
    variants: *ablation
    baseline: rtdetr-r50
    protocol: ultralytics-8.3
    columns: [args.wtf, args.cgd, recipe.epochs, recipe.batch_size, precision, recall, ap50, ap, ap50@coco,
              ap@coco, params_m, gflops, latency_ms, latency_ms@auto, quoted.Stored (M), quoted.Layers, quoted.GPU]
    notes:
      - *protocol
      - *flops
      - Params is the paper's "Gradient" column. Stored is its "Parameters", which also counts fixed wavelet filters.
      - The paper's latencies are from a TITAN Xp.
    reported:
      - {variant: rtdetr-r50, source: &table5 "CGWT-DETR, Table 5",
         values: {recipe.epochs: 200, recipe.batch_size: 2, quoted.GPU: 2.88, precision: 89.2, recall: 84.8,
                  ap50: 86.8, ap: 58.1, quoted.Layers: 592, quoted.Stored (M): 42.77, params_m: 42.77, gflops: 130.5,
                  latency_ms: 31.6}}
      - {variant: wtf, source: *table5,
         values: {recipe.epochs: 200, recipe.batch_size: 2, quoted.GPU: 2.86, precision: 90.3, recall: 84.4,
                  ap50: 86.8, ap: 58.0, quoted.Layers: 568, quoted.Stored (M): 36.18, params_m: 35.29, gflops: 91.8,
                  latency_ms: 38.3}}
      - {variant: cgd, source: *table5,
         values: {recipe.epochs: 200, recipe.batch_size: 2, quoted.GPU: 2.88, precision: 89.8, recall: 84.7,
                  ap50: 86.9, ap: 58.3, quoted.Layers: 594, quoted.Stored (M): 42.82, params_m: 42.84, gflops: 130.8,
                  latency_ms: 35.2}}
      - {variant: cgwt-detr, source: *table5,
         values: {recipe.epochs: 200, recipe.batch_size: 2, quoted.GPU: 2.85, precision: 92.8, recall: 82.7,
                  ap50: 86.5, ap: 58.8, quoted.Layers: 602, quoted.Stored (M): 36.47, params_m: 35.59, gflops: 92.4,
                  latency_ms: 42.9}}

  hit-uav:
    title: Comparison on HIT-UAV (Table 6)
    datasets: [hit-uav]
    variants: [deformable-detr, dfine-s, yolov8n, yolov9t, yolov10n, yolo11n, rtdetr-r18, rtdetr-r50, cgwt-detr]
    protocol: ultralytics-8.3
    columns: [precision, recall, ap50, ap, ap50@coco, ap@coco, params_m, gflops]
    notes: [*protocol, The paper names no size for YOLOv9 or YOLOv10. We run the smallest.]
    reported:
      - {label: SSD, source: &table6 "CGWT-DETR, Table 6", values: {ap50: 70.4, ap: 36.5}}
      - {label: Faster-RCNN, source: *table6, values: {precision: 91.6, recall: 59.3, ap50: 70.8, ap: 44.6}}
      - {variant: deformable-detr, source: *table6, values: {precision: 69.7, recall: 69.7, ap50: 71.9, ap: 41.9}}
      - {label: DINO, source: *table6, values: {precision: 82.2, recall: 76.3, ap50: 81.9, ap: 52.8}}
      - {variant: yolov8n, source: *table6, values: {precision: 83.0, recall: 73.7, ap50: 80.3, ap: 53.0}}
      - {variant: yolov9t, label: YOLOv9, source: *table6,
         values: {precision: 84.0, recall: 70.5, ap50: 77.6, ap: 52.5}}
      - {variant: yolov10n, label: YOLOv10, source: *table6,
         values: {precision: 83.1, recall: 73.8, ap50: 81.6, ap: 53.9}}
      - {variant: yolo11n, source: *table6, values: {precision: 82.3, recall: 74.8, ap50: 82.4, ap: 52.5}}
      - {variant: rtdetr-r18, source: *table6, values: {precision: 86.5, recall: 76.9, ap50: 80.0, ap: 50.8}}
      - {variant: rtdetr-r50, source: *table6, values: {precision: 89.2, recall: 84.8, ap50: 86.8, ap: 58.1}}
      - {label: YOLO-TSL, source: *table6, values: {precision: 90.3, recall: 75.2, ap50: 81.2}}
      - {label: B-YOLOv8, source: *table6, values: {recall: 75.5, ap50: 84.2, ap: 55.0}}
      - {label: YOLO-SMUG, source: *table6, values: {precision: 83.7, recall: 77.4, ap50: 82.5, ap: 54.6}}
      - {label: YOLO-MARS, source: *table6, values: {precision: 90.7, recall: 78.8, ap50: 85.2, ap: 55.4}}
      - {label: MDSF-YOLO, source: *table6, values: {precision: 89.6, recall: 82.7, ap50: 88.8, ap: 59.8}}
      - {label: FECI-RTDETR, source: *table6, values: {precision: 86.5, recall: 80.3, ap50: 84.2, ap: 53.7}}
      - {label: PHSI-RTDETR, source: *table6, values: {precision: 89.93, recall: 76.14, ap50: 82.6, ap: 51.6}}
      - {label: GA-DETR, source: *table6, values: {precision: 88.6, recall: 79.3, ap50: 83.3, ap: 54.2}}
      - {label: FP-RTDETR, source: *table6, values: {precision: 89.1, recall: 81.0, ap50: 82.4, ap: 53.8}}
      - {label: CFPM-DETR, source: *table6, values: {precision: 89.1, recall: 81.3, ap50: 85.7, ap: 55.6}}
      - {variant: cgwt-detr, source: *table6, values: {precision: 92.8, recall: 82.7, ap50: 86.5, ap: 58.8}}

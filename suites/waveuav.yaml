# Every experiment of the WaveUAV-YOLO paper. The figures under `reported` are the paper's own.
# docs/waveuav-yolo.md says where our reading differs from it.
seeds: [0, 1, 2]
evaluation: {split: test, conf: 0.001, iou: 0.6, max_det: 300}

recipes:
  yolo:  # WaveUAV-YOLO's. What its paper leaves out is the YOLOv13 code's default.
    image_size: 640
    epochs: 300
    batch_size: 16
    precision: fp32
    optimizer: {kind: sgd, lr: 0.01, momentum: 0.98}
    augment: {mixup: 0.05, erasing: 0.4}
  detr:  # The paper gives no recipe for a DETR. This is the cgwt suite's.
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

variants:
  yolov13s: {label: YOLOv13s, model: yolov13s, recipe: yolo}
  waveuav: {label: WaveUAV-YOLO, model: waveuav-yolo, recipe: yolo}
  whfd: {label: + WHFD, model: yolov13s, args: {whfd: true}, recipe: yolo}
  amsb: {label: + AMSB, model: yolov13s, args: {amsb: true}, recipe: yolo}
  ffm: {label: + FFM, model: yolov13s, args: {ffm: true}, recipe: yolo}
  csfm: {label: + CSFM, model: yolov13s, args: {csfm: true}, recipe: yolo}
  whfd-amsb: {label: + WHFD + AMSB, model: yolov13s, args: {whfd: true, amsb: true}, recipe: yolo}
  whfd-amsb-ffm: {label: + WHFD + AMSB + FFM, model: yolov13s, args: {whfd: true, amsb: true, ffm: true}, recipe: yolo}
  db4: {label: With db4, model: waveuav-yolo, args: {wavelet: db4}, recipe: yolo}
  sym2: {label: With sym2, model: waveuav-yolo, args: {wavelet: sym2}, recipe: yolo}
  asymmetric-only: {label: Asymmetric branches only, model: waveuav-yolo, args: {amsb_square: false}, recipe: yolo}
  square-only: {label: Square branch only, model: waveuav-yolo, args: {amsb_asymmetric: false}, recipe: yolo}
  ffm-sum: {label: Sum-normalised, model: waveuav-yolo, args: {ffm_norm: sum}, recipe: yolo}
  ffm-softmax: {label: Softmax-normalised, model: waveuav-yolo, args: {ffm_norm: softmax}, recipe: yolo}
  nwd: {label: With NWD, model: waveuav-yolo, args: {nwd: true}, recipe: yolo}
  yolov8s: {label: YOLOv8s, model: "ultralytics:yolov8s", recipe: yolo}
  yolov10s: {label: YOLOv10s, model: "ultralytics:yolov10s", recipe: yolo}
  yolo11s: {label: YOLO11s, model: "ultralytics:yolo11s", recipe: yolo}
  yolo12s: {label: YOLO12s, model: "ultralytics:yolo12s", recipe: yolo}
  rtdetr-r18: {label: RT-DETR-R18, model: rtdetr-r18, recipe: detr}
  dfine-s: {label: D-FINE-S, model: "transformers:dfine-s", recipe: detr}

tables:
  visdrone:
    title: Comparison on VisDrone (Table 1)
    datasets: [visdrone]
    variants: [yolov8s, yolov10s, yolo11s, yolo12s, rtdetr-r18, dfine-s, yolov13s, waveuav]
    protocol: ultralytics-8.3
    columns: [params_fused_m, gflops_conv_linear, gflops, precision, recall, ap50, ap, ap50@coco, ap@coco,
              ap50@visdrone, ap@visdrone, fps, fps@auto]
    notes:
      - &protocol >-
        The paper names no protocol. Its figures stand under ultralytics-8.3, which it most likely used.
      - &flops >-
        The paper's GFLOPs leave out attention products, so they are set beside our convolution-and-linear figure.
      - &gpu The paper's FPS are from an RTX 4090.
    reported:
      - {variant: yolov8s, source: &table1 "WaveUAV-YOLO, Table 1; FPS from section 4.3",
         values: {params_fused_m: 11.20, gflops_conv_linear: 28.70, precision: 43.50, recall: 34.30, ap50: 32.00,
                  ap: 18.10}}
      - {variant: yolov10s, source: *table1,
         values: {params_fused_m: 8.00, gflops_conv_linear: 24.80, precision: 43.50, recall: 33.60, ap50: 31.60,
                  ap: 18.00}}
      - {variant: yolo11s, source: *table1,
         values: {params_fused_m: 9.40, gflops_conv_linear: 23.50, precision: 44.40, recall: 34.50, ap50: 32.30,
                  ap: 18.20}}
      - {variant: yolo12s, source: *table1,
         values: {params_fused_m: 9.23, gflops_conv_linear: 21.20, precision: 45.10, recall: 33.40, ap50: 31.80,
                  ap: 18.50}}
      - {variant: rtdetr-r18, source: *table1,
         values: {params_fused_m: 19.90, gflops_conv_linear: 57.00, precision: 47.90, recall: 32.40, ap50: 32.70,
                  ap: 18.30}}
      - {label: MBD-YOLO, source: *table1,
         values: {params_fused_m: 12.10, gflops_conv_linear: 24.30, precision: 51.80, recall: 31.30, ap50: 33.20,
                  ap: 21.90}}
      - {label: ST-YOLO, source: *table1,
         values: {params_fused_m: 8.96, gflops_conv_linear: 20.07, precision: 44.80, recall: 33.10, ap50: 33.20,
                  ap: 18.20}}
      - {variant: yolov13s, source: *table1,
         values: {params_fused_m: 9.04, gflops_conv_linear: 20.70, precision: 42.80, recall: 31.80, ap50: 29.60,
                  ap: 17.00, fps: 52.12}}
      - {variant: waveuav, source: *table1,
         values: {params_fused_m: 11.70, gflops_conv_linear: 30.60, precision: 46.70, recall: 35.20, ap50: 33.50,
                  ap: 19.30, fps: 48.95}}

  visdrone-classes:
    title: AP50 by class on VisDrone (Table 2)
    kind: per-class
    datasets: [visdrone]
    variants: [yolov13s, waveuav]
    baseline: yolov13s
    protocol: ultralytics-8.3
    columns: [ap50, ap50@coco, ap50@visdrone]
    notes: [*protocol]
    reported:
      - {variant: yolov13s, source: &table2 "WaveUAV-YOLO, Table 2",
         values: {ap50.pedestrian: 25.4, ap50.people: 12.4, ap50.bicycle: 7.57, ap50.car: 70.1, ap50.van: 34.1,
                  ap50.truck: 34.1, ap50.tricycle: 16.1, ap50.awning-tricycle: 15.8, ap50.bus: 53.3,
                  ap50.motor: 27.3, ap50: 29.6}}
      - {variant: waveuav, source: *table2,
         values: {ap50.pedestrian: 29.3, ap50.people: 15.6, ap50.bicycle: 9.63, ap50.car: 73.7, ap50.van: 40.2,
                  ap50.truck: 40.4, ap50.tricycle: 18.5, ap50.awning-tricycle: 19.3, ap50.bus: 57.3,
                  ap50.motor: 31.0, ap50: 33.5}}
      - {label: Absolute gain, source: *table2,
         values: {ap50.pedestrian: +3.9, ap50.people: +3.2, ap50.bicycle: +2.06, ap50.car: +3.6, ap50.van: +6.1,
                  ap50.truck: +6.3, ap50.tricycle: +2.4, ap50.awning-tricycle: +3.5, ap50.bus: +4.0,
                  ap50.motor: +3.7, ap50: +3.9}}

  dior:
    title: Comparison on DIOR (Table 3)
    datasets: [dior]
    variants: [yolo11s, yolov13s, waveuav]
    protocol: ultralytics-8.3
    columns: [params_fused_m, gflops_conv_linear, gflops, ap50, ap, ap50@coco, ap@coco, fps, fps@auto]
    notes: [*protocol, *flops, *gpu]
    reported:
      - {variant: yolo11s, label: YOLO11, source: &table3 "WaveUAV-YOLO, Table 3; FPS from section 4.4",
         values: {params_fused_m: 9.40, gflops_conv_linear: 21.5, ap50: 77.70, ap: 56.50}}
      - {label: YOLO-PKFF, source: *table3, values: {ap50: 80.10}}
      - {label: GLFE-YOLOX, source: *table3, values: {params_fused_m: 42.45, gflops_conv_linear: 84.2, ap50: 78.90}}
      - {variant: yolov13s, source: *table3,
         values: {params_fused_m: 9.04, gflops_conv_linear: 20.8, ap50: 80.65, ap: 59.70, fps: 53.93}}
      - {variant: waveuav, source: *table3,
         values: {params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 81.37, ap: 61.51, fps: 53.02}}

  generalisation:
    title: NWPU VHR-10 and HIT-UAV (Table 4)
    datasets: [nwpu-vhr10, hit-uav]
    variants: [yolov13s, waveuav]
    baseline: yolov13s
    protocol: ultralytics-8.3
    columns: [params_fused_m, gflops_conv_linear, gflops, ap50, ap, ap50@coco, ap@coco, fps, fps@auto]
    notes: [*protocol, *flops, *gpu]
    reported:
      - {variant: yolov13s, dataset: nwpu-vhr10, source: &table4 "WaveUAV-YOLO, Table 4; FPS from section 4.4",
         values: {params_fused_m: 9.04, gflops_conv_linear: 20.7, ap50: 88.00, ap: 53.05, fps: 38.16}}
      - {variant: waveuav, dataset: nwpu-vhr10, source: *table4,
         values: {params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 90.46, ap: 55.36, fps: 37.31}}
      - {variant: yolov13s, dataset: hit-uav, source: *table4,
         values: {params_fused_m: 9.04, gflops_conv_linear: 20.7, ap50: 85.80, ap: 57.20, fps: 60.98}}
      - {variant: waveuav, dataset: hit-uav, source: *table4,
         values: {params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 86.62, ap: 57.60, fps: 54.95}}

  ablation:
    title: Ablation on VisDrone (Table 5)
    kind: ablation
    datasets: [visdrone]
    variants: [yolov13s, whfd, amsb, ffm, csfm, whfd-amsb, whfd-amsb-ffm, waveuav]
    baseline: yolov13s
    protocol: ultralytics-8.3
    columns: [ap50, ap, ap50@coco, ap@coco, ap50@visdrone, ap@visdrone, params_fused_m, gflops_conv_linear, gflops]
    notes: [*protocol, *flops]
    reported:
      - {variant: yolov13s, source: &table5 "WaveUAV-YOLO, Table 5",
         values: {ap50: 29.6, ap: 17.9, params_fused_m: 9.04, gflops_conv_linear: 20.7}}
      - {variant: whfd, source: *table5,
         values: {ap50: 31.4, ap: 18.3, params_fused_m: 11.53, gflops_conv_linear: 26.9}}
      - {variant: amsb, source: *table5, values: {ap50: 31.1, ap: 18.1, params_fused_m: 9.95, gflops_conv_linear: 24.2}}
      - {variant: ffm, source: *table5, values: {ap50: 31.1, ap: 18.1, params_fused_m: 9.06, gflops_conv_linear: 21.1}}
      - {variant: csfm, source: *table5, values: {ap50: 31.0, ap: 18.0, params_fused_m: 9.19, gflops_conv_linear: 21.9}}
      - {variant: whfd-amsb, source: *table5,
         values: {ap50: 32.8, ap: 18.9, params_fused_m: 11.57, gflops_conv_linear: 30.1}}
      - {variant: whfd-amsb-ffm, source: *table5,
         values: {ap50: 33.2, ap: 19.1, params_fused_m: 11.59, gflops_conv_linear: 30.1}}
      - {variant: waveuav, source: *table5,
         values: {ap50: 33.5, ap: 19.3, params_fused_m: 11.70, gflops_conv_linear: 30.6}}

  wavelets:
    title: Wavelet bases in WHFD (Table 6)
    datasets: [visdrone]
    variants: [db4, sym2, waveuav]
    baseline: waveuav
    protocol: ultralytics-8.3
    columns: [args.wavelet, quoted.Taps, params_fused_m, gflops_conv_linear, gflops, ap50, ap50@coco,
              ap50@visdrone]
    notes: [*protocol, *flops]
    reported:
      - {variant: db4, source: &table6 "WaveUAV-YOLO, Table 6",
         values: {quoted.Taps: 8, params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 32.98}}
      - {variant: sym2, source: *table6,
         values: {quoted.Taps: 4, params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 32.97}}
      - {variant: waveuav, source: *table6,
         values: {quoted.Taps: 2, params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 33.50}}

  amsb-branches:
    title: Branches of C2f_AMSB (Table 7)
    datasets: [visdrone]
    variants: [asymmetric-only, square-only, waveuav]
    baseline: waveuav
    protocol: ultralytics-8.3
    columns: [args.amsb_square, args.amsb_asymmetric, params_fused_m, gflops_conv_linear, gflops, ap50,
              ap50@coco, ap50@visdrone]
    notes: [*protocol, *flops]
    reported:
      - {variant: asymmetric-only, source: &table7 "WaveUAV-YOLO, Table 7",
         values: {params_fused_m: 11.30, gflops_conv_linear: 28.5, ap50: 32.97}}
      - {variant: square-only, source: *table7, values: {params_fused_m: 11.45, gflops_conv_linear: 29.2, ap50: 33.08}}
      - {variant: waveuav, source: *table7, values: {params_fused_m: 11.70, gflops_conv_linear: 30.6, ap50: 33.50}}

  ffm-normalisation:
    title: Normalisation in FFM_Concat (Figure 9)
    datasets: [visdrone]
    variants: [ffm-sum, ffm-softmax, waveuav]
    baseline: waveuav
    protocol: ultralytics-8.3
    columns: [args.ffm_norm, ap50, ap, ap50@coco, ap@coco, ap50@visdrone, ap@visdrone]
    notes:
      - The paper shows loss curves only, and says that sum and softmax normalisation reach NaN near epoch 30.

  nwd:
    title: The NWD loss (section 5.1)
    datasets: [visdrone]
    variants: [waveuav, nwd]
    baseline: waveuav
    protocol: ultralytics-8.3
    columns: [args.nwd, ap50, ap, ap50@coco, ap@coco, ap50@visdrone, ap@visdrone]
    notes: [*protocol, The paper gives no constants for NWD. Ours are a weight of 0.5 and a scale of 12.8 pixels.]
    reported:
      - {variant: waveuav, source: *table5, values: {ap50: 33.5, ap: 19.3}}
      - {variant: nwd, source: "WaveUAV-YOLO, section 5.1, given as approximate", values: {ap50: 32.6}}

  settings:
    title: Training settings
    kind: settings
    datasets: [visdrone]

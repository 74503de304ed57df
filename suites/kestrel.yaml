# Kestrel beside the papers' figures, and beside two other nano models. Two CPU cores can finish it.
seeds: [0, 1, 2]

recipes:
  default: {epochs: 100}  # Kestrel's own recipe
  # Kestrel's recipe on smaller crops. Each model gets the number of epochs that takes about the same time on a CPU.
  two-epochs: &equal
    image_size: 640x512
    crop_size: 192
    epochs: 2
    batch_size: 8
    effective_batch_size: 8
    optimizer: {kind: adamw, lr: 0.004, weight_decay: 0.02}
    schedule: cosine
    ema_window: 0.05
    validate_every: 20
    augment: {scale: 0.3, turns: false}
  three-epochs: {<<: *equal, epochs: 3}

variants:
  pretrained:
    label: Kestrel-n
    model: kestrel-n
    args: {backbone: "timm:mobilenetv4_conv_small.e2400_r224_in1k"}
    recipe: default
  waveuav-yolo-n: {label: WaveUAV-YOLO-n, model: waveuav-yolo-n, recipe: two-epochs}
  yolo11n: {label: YOLO11n, model: "ultralytics:yolo11n", recipe: three-epochs}
  scratch: {label: Kestrel-n, model: kestrel-n, recipe: three-epochs}

tables:
  nwpu:
    title: Kestrel on NWPU VHR-10
    datasets: [nwpu-vhr10]
    variants: [pretrained]
    columns: [ap50, ap, ap50@ultralytics-8.3, ap@ultralytics-8.3, params_m, gflops]
    notes: [The papers name no protocol and do not publish their splits. They most likely used ultralytics-8.3.]
    reported:
      - {label: WaveUAV-YOLO, source: "WaveUAV-YOLO, Table 4",
         values: {ap50@ultralytics-8.3: 90.46, ap@ultralytics-8.3: 55.36}}
      - {label: CGWT-DETR, source: "CGWT-DETR, Table 3", values: {ap50@ultralytics-8.3: 89.9, ap@ultralytics-8.3: 60.3}}
  equal-time:
    title: Three nano models from scratch on HIT-UAV, at about equal training time
    datasets: [hit-uav-grouped]
    variants: [waveuav-yolo-n, yolo11n, scratch]
    baseline: waveuav-yolo-n
    columns: [recipe.epochs, ap50, ap, ap50.Person, params_m, gflops, latency_ms]

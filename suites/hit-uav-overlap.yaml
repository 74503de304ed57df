# Does the overlap in HIT-UAV's official split raise the scores? One model is trained on each split, and both are
# scored on the 113 frames that are in both test splits. After the runs, this gives the paired difference:
#
#     uavbench compare hit-uav-overlap:grouped hit-uav-overlap:official
seeds: [0, 1, 2]

recipes:
  yolo:  # WaveUAV-YOLO's. A long run has the most chance to learn single scenes by heart.
    image_size: 640
    epochs: 300
    batch_size: 16
    precision: fp32
    optimizer: {kind: sgd, lr: 0.01, momentum: 0.98}
    augment: {mixup: 0.05, erasing: 0.4}

variants:
  official: {label: YOLOv13s, model: yolov13s, recipe: yolo}
  grouped: {label: YOLOv13s, model: yolov13s, recipe: yolo}

tables:
  official:
    title: Trained on the official split
    variants: [official]
    trained_on: hit-uav
    datasets: &shared [overlap/hit-uav-shared.yaml]
    columns: &columns [ap50, ap, ap50.Person, ap50.Car, ap50.Bicycle]
  grouped:
    title: Trained on the grouped split
    variants: [grouped]
    trained_on: hit-uav-grouped
    datasets: *shared
    columns: *columns

# DOTA's Task 2: trained on crops, predicted in tiles and scored on whole images.
seeds: [0, 1, 2]
evaluation: {split: val, slice_size: 1024}  # the test labels are withheld

recipes:
  yolo:
    # A tile is as large as the input, so crops and tiles both keep the scene's own resolution.
    slice_size: 1024
    image_size: 1024
    crop_size: 640
    epochs: 36
    validate_every: 36  # the last epoch is kept, so that nothing is chosen on the scored split
    augment: {turns: true}

variants:
  yolov13n: {label: YOLOv13n, model: yolov13n, recipe: yolo}
  waveuav-n: {label: WaveUAV-YOLO-n, model: waveuav-yolo-n, recipe: yolo}
  yolov13s: {label: YOLOv13s, model: yolov13s, recipe: yolo}
  waveuav: {label: WaveUAV-YOLO, model: waveuav-yolo, recipe: yolo}

tables:
  dota:
    title: YOLOv13 and WaveUAV-YOLO on DOTA-v1.0
    datasets: [dota]
    protocol: dota
    columns: [ap50, ap50@coco, ap@coco, ap_small@coco, params_fused_m, gflops]

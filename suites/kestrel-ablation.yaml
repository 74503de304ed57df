# What Kestrel's ingredients are worth in a short run. Each row changes one thing, and is scored on val.
evaluation: {split: val}

recipes:
  short: {epochs: 10}
  one-rate: {epochs: 10, optimizer: {backbone_lr_factor: 1}}
  no-turns: {epochs: 10, augment: {turns: false}}
  whole: {epochs: 2, crop_size: null}  # two epochs of whole images have as many pixels as ten of crops
  slow-average: {epochs: 10, ema_window: null}
  balanced: {epochs: 10, balance_classes: 0.5}

variants:
  kestrel:
    label: Kestrel-n, pretrained
    model: kestrel-n
    args: &pretrained {backbone: "timm:mobilenetv4_conv_small.e2400_r224_in1k"}
    recipe: short
  scratch: {label: Own backbone from scratch, model: kestrel-n, recipe: short}
  one-rate: {label: One learning rate, model: kestrel-n, args: *pretrained, recipe: one-rate}
  whole: {label: Whole images, model: kestrel-n, args: *pretrained, recipe: whole}
  no-turns: {label: No quarter turns, model: kestrel-n, args: *pretrained, recipe: no-turns}
  slow-average: {label: The usual moving average, model: kestrel-n, args: *pretrained, recipe: slow-average}
  balanced: {label: Balanced classes, model: kestrel-n, args: *pretrained, recipe: balanced}

tables:
  nwpu:
    title: Kestrel's ingredients on NWPU VHR-10
    datasets: [nwpu-vhr10]
    columns: [ap50, ap, params_m, gflops]
    baseline: kestrel

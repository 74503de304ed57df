recipes:
  brief: {image_size: 96, epochs: 30, batch_size: 2, effective_batch_size: 2, warmup_epochs: 0,
          optimizer: {kind: adamw, lr: 1e-2}, augment: {mosaic: 0, scale: 0.1}}
variants:
  narrow: {model: "./net.py:build", args: {width: 8}, recipe: brief}
  wide: {model: "./net.py:build", args: {width: 12}, recipe: brief}
tables:
  first: {datasets: [tiny.yaml], variants: [narrow], columns: [ap50, ap, gflops, fps], intervals: true}
  both: {datasets: [tiny.yaml], baseline: narrow}

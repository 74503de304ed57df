recipes:
  brief: {image_size: 64, epochs: 20, batch_size: 2, effective_batch_size: 2, optimizer: {kind: adamw, lr: 3e-2}}
variants:
  narrow: {model: "./net.py:build", args: {width: 8}, recipe: brief}
  wide: {model: "./net.py:build", args: {width: 12}, recipe: brief}
tables:
  first: {datasets: [fields/data.yaml], variants: [narrow], columns: [ap50, ap, gflops, fps], intervals: true}
  both: {datasets: [fields/data.yaml], baseline: narrow}

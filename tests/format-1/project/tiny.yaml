format: synthetic
classes: [car, bus, boat]
scenes: {width: 96, height: 96}
counts: {train: {images: 8}, val: {images: 2}, test: {images: 4}}

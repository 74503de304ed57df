train: images/train
val: images/val
test: images/test
names: [red, green]

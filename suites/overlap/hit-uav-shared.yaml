title: HIT-UAV (frames in both test splits)
based_on: hit-uav
format: voc
classes: [Person, Car, Bicycle, OtherVehicle, DontCare]
split_lists: {test: shared-test.txt}
credit: Suo et al., Scientific Data 2023; CC BY 4.0

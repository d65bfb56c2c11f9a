defaults: [cifar10, _self_]

name: cifar100
num_classes: 100
mean: [129.3, 124.1, 112.4]
std: [68.2, 65.4, 70.4]
edition: cifar-100
url: https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz
md5: eb9058c3a382ffc7106e4002c42a8d85
class_names: [
  apple, aquarium_fish, baby, bear, beaver, bed, bee, beetle, bicycle, bottle, bowl, boy, bridge, bus, butterfly,
  camel, can, castle, caterpillar, cattle, chair, chimpanzee, clock, cloud, cockroach, couch, crab, crocodile, cup,
  dinosaur, dolphin, elephant, flatfish, forest, fox, girl, hamster, house, kangaroo, keyboard, lamp, lawn_mower,
  leopard, lion, lizard, lobster, man, maple_tree, motorcycle, mountain, mouse, mushroom, oak_tree, orange, orchid,
  otter, palm_tree, pear, pickup_truck, pine_tree, plain, plate, poppy, porcupine, possum, rabbit, raccoon, ray, road,
  rocket, rose, sea, seal, shark, shrew, skunk, skyscraper, snail, snake, spider, squirrel, streetcar, sunflower,
  sweet_pepper, table, tank, telephone, television, tiger, tractor, train, trout, tulip, turtle, wardrobe, whale,
  willow_tree, wolf, woman, worm
]

# Chart parameters by layer, before and after steerable filters and a BoW head. Reads no data.
name: parameters
models: [alexnet, vgg_f, vgg_m, vgg_s, vgg16, vgg19]  # or the one that model= names

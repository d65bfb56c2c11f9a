# python -m src.run task=sweep experiment=steerable_bow data.root=DIR trainer.devices=4
title: Steerable filters and a bag-of-words head together
source: >-
  Kobayashi, Analyzing Filters Toward Efficient ConvNet (CVPR 2018), supplement.
cost: 12 runs of 20 epochs on ImageNet
note: >-
  The supplement gives no errors.
authors: {precision: fp32}
seeds: [0]
overrides: [data=imagenet]
rows:
  - name: alexnet
    overrides: [model=alexnet]
    series: alexnet
  - name: alexnet-efficient
    overrides: [model=alexnet, conv=steerable, head=dense_bow_max]
    baseline: alexnet
    series: alexnet
  - name: vgg_f
    overrides: [model=vgg_f]
    series: vgg_f
  - name: vgg_f-efficient
    overrides: [model=vgg_f, conv=steerable, head=dense_bow_max]
    baseline: vgg_f
    series: vgg_f
  - name: vgg_m
    overrides: [model=vgg_m]
    series: vgg_m
  - name: vgg_m-efficient
    overrides: [model=vgg_m, conv=steerable, head=dense_bow_max]
    baseline: vgg_m
    series: vgg_m
  - name: vgg_s
    overrides: [model=vgg_s]
    series: vgg_s
  - name: vgg_s-efficient
    overrides: [model=vgg_s, conv=steerable, head=dense_bow_max]
    baseline: vgg_s
    series: vgg_s
  - name: vgg16
    overrides: [model=vgg16]
    series: vgg16
  - name: vgg16-efficient
    overrides: [model=vgg16, conv=steerable, head=dense_bow_max]
    baseline: vgg16
    series: vgg16
  - name: vgg19
    overrides: [model=vgg19]
    series: vgg19
  - name: vgg19-efficient
    overrides: [model=vgg19, conv=steerable, head=dense_bow_max]
    baseline: vgg19
    series: vgg19

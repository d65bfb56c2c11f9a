# python -m src.run task=sweep experiment=steerable_convnets data.root=DIR trainer.devices=4
title: Steerable against standard convolutions
source: >-
  Kobayashi, Analyzing Filters Toward Efficient ConvNet (CVPR 2018), supplement, Tables B to E.
cost: 16 runs of 20 epochs on ImageNet
note: >-
  The supplement gives no errors.
authors: {precision: fp32}
seeds: [0]
overrides: [data=imagenet]
rows:
  - name: alexnet-standard
    overrides: [model=alexnet, conv=standard]
    series: alexnet
  - name: alexnet-steerable
    overrides: [model=alexnet, conv=steerable]
    baseline: alexnet-standard
    series: alexnet
  - name: vgg_f-standard
    overrides: [model=vgg_f, conv=standard]
    series: vgg_f
  - name: vgg_f-steerable
    overrides: [model=vgg_f, conv=steerable]
    baseline: vgg_f-standard
    series: vgg_f
  - name: vgg_m-standard
    overrides: [model=vgg_m, conv=standard]
    series: vgg_m
  - name: vgg_m-steerable
    overrides: [model=vgg_m, conv=steerable]
    baseline: vgg_m-standard
    series: vgg_m
  - name: vgg_m_9x9-standard
    overrides: [model=vgg_m_9x9, conv=standard]
    series: vgg_m_9x9
  - name: vgg_m_9x9-steerable
    overrides: [model=vgg_m_9x9, conv=steerable]
    baseline: vgg_m_9x9-standard
    series: vgg_m_9x9
  - name: vgg_m_11x11-standard
    overrides: [model=vgg_m_11x11, conv=standard]
    series: vgg_m_11x11
  - name: vgg_m_11x11-steerable
    overrides: [model=vgg_m_11x11, conv=steerable]
    baseline: vgg_m_11x11-standard
    series: vgg_m_11x11
  - name: vgg_s-standard
    overrides: [model=vgg_s, conv=standard]
    series: vgg_s
  - name: vgg_s-steerable
    overrides: [model=vgg_s, conv=steerable]
    baseline: vgg_s-standard
    series: vgg_s
  - name: vgg16-standard
    overrides: [model=vgg16, conv=standard]
    series: vgg16
  - name: vgg16-steerable
    overrides: [model=vgg16, conv=steerable]
    baseline: vgg16-standard
    series: vgg16
  - name: vgg19-standard
    overrides: [model=vgg19, conv=standard]
    series: vgg19
  - name: vgg19-steerable
    overrides: [model=vgg19, conv=steerable]
    baseline: vgg19-standard
    series: vgg19

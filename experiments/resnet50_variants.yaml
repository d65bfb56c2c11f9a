# python -m src.run task=sweep experiment=resnet50_variants data.root=DIR trainer.devices=4
title: ResNet-50 (a) to (h)
source: >-
  Kobayashi, Analyzing Filters Toward Efficient ConvNet (CVPR 2018), supplement, Tables G to L.
cost: 9 runs on ImageNet, 8 of 90 epochs and 1 of 120
note: >-
  The supplement gives no errors. The last row has the recipe and the error of Kobayashi's later PyTorch runs
  (tk1980/LargeMarginInSoftmax).
authors: {precision: fp32}
seeds: [0]
baseline: resnet50_a
overrides: [data=imagenet]
rows:
  - name: resnet50_a
    overrides: [model=resnet50_a]
  - name: resnet50_b
    overrides: [model=resnet50_b]
  - name: resnet50_c
    overrides: [model=resnet50_c]
  - name: resnet50_d
    overrides: [model=resnet50_d]
  - name: resnet50_e
    overrides: [model=resnet50_e]
  - name: resnet50_f
    overrides: [model=resnet50_f]
  - name: resnet50_g
    overrides: [model=resnet50_g]
  - name: resnet50_h
    overrides: [model=resnet50_h]
  - name: resnet50_a-later
    overrides: [model=resnet50_a, recipe=kobayashi_later]
    published: {top1_error: 23.45}

# python -m src.run task=sweep experiment=bow_heads data.root=DIR trainer.devices=4
title: Bag-of-words heads
source: >-
  Kobayashi, Analyzing Filters Toward Efficient ConvNet (CVPR 2018), supplement.
cost: 18 runs of 20 epochs on ImageNet
note: >-
  The supplement gives no errors. The two for VGG-16 are from Kobayashi's later PyTorch runs
  (tk1980/LargeMarginInSoftmax), which used another recipe, so expect a difference.
authors: {precision: fp32}
seeds: [0]
overrides: [data=imagenet]
rows:
  - name: alexnet-fc
    overrides: [model=alexnet, head=fc]
  - name: alexnet-dct
    overrides: [model=alexnet, head=dct]
  - name: alexnet-bow_avg
    overrides: [model=alexnet, head=bow_avg]
  - name: alexnet-bow_max
    overrides: [model=alexnet, head=bow_max]
  - name: alexnet-dense_bow_avg
    overrides: [model=alexnet, head=dense_bow_avg]
  - name: alexnet-dense_bow_max
    overrides: [model=alexnet, head=dense_bow_max]
  - name: vgg_m-fc
    overrides: [model=vgg_m, head=fc]
  - name: vgg_m-dct
    overrides: [model=vgg_m, head=dct]
  - name: vgg_m-bow_avg
    overrides: [model=vgg_m, head=bow_avg]
  - name: vgg_m-bow_max
    overrides: [model=vgg_m, head=bow_max]
  - name: vgg_m-dense_bow_avg
    overrides: [model=vgg_m, head=dense_bow_avg]
  - name: vgg_m-dense_bow_max
    overrides: [model=vgg_m, head=dense_bow_max]
  - name: vgg16-fc
    overrides: [model=vgg16, head=fc]
    published: {top1_error: 25.04}
  - name: vgg16-dct
    overrides: [model=vgg16, head=dct]
  - name: vgg16-bow_avg
    overrides: [model=vgg16, head=bow_avg]
  - name: vgg16-bow_max
    overrides: [model=vgg16, head=bow_max]
  - name: vgg16-dense_bow_avg
    overrides: [model=vgg16, head=dense_bow_avg]
    published: {top1_error: 22.99}
  - name: vgg16-dense_bow_max
    overrides: [model=vgg16, head=dense_bow_max]

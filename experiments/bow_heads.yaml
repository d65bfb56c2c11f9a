# python -m src.run task=sweep experiment=bow_heads data.root=DIR trainer.devices=4
title: Bag-of-words heads
source: >-
  Kobayashi, Analyzing Filters Toward Efficient ConvNet (CVPR 2018), supplement.
cost: 38 runs on ImageNet, 36 of 20 epochs and 2 of 120
note: >-
  The supplement gives no errors. The last two rows have the recipe and the errors of Kobayashi's later PyTorch runs
  (tk1980/LargeMarginInSoftmax).
authors: {precision: fp32}
seeds: [0]
overrides: [data=imagenet]
rows:
  - name: alexnet-fc
    overrides: [model=alexnet, head=fc]
  - name: alexnet-dct
    overrides: [model=alexnet, head=dct]
    baseline: alexnet-fc
  - name: alexnet-bow_avg
    overrides: [model=alexnet, head=bow_avg]
    baseline: alexnet-fc
  - name: alexnet-bow_max
    overrides: [model=alexnet, head=bow_max]
    baseline: alexnet-fc
  - name: alexnet-dense_bow_avg
    overrides: [model=alexnet, head=dense_bow_avg]
    baseline: alexnet-fc
  - name: alexnet-dense_bow_max
    overrides: [model=alexnet, head=dense_bow_max]
    baseline: alexnet-fc
  - name: vgg_f-fc
    overrides: [model=vgg_f, head=fc]
  - name: vgg_f-dct
    overrides: [model=vgg_f, head=dct]
    baseline: vgg_f-fc
  - name: vgg_f-bow_avg
    overrides: [model=vgg_f, head=bow_avg]
    baseline: vgg_f-fc
  - name: vgg_f-bow_max
    overrides: [model=vgg_f, head=bow_max]
    baseline: vgg_f-fc
  - name: vgg_f-dense_bow_avg
    overrides: [model=vgg_f, head=dense_bow_avg]
    baseline: vgg_f-fc
  - name: vgg_f-dense_bow_max
    overrides: [model=vgg_f, head=dense_bow_max]
    baseline: vgg_f-fc
  - name: vgg_m-fc
    overrides: [model=vgg_m, head=fc]
  - name: vgg_m-dct
    overrides: [model=vgg_m, head=dct]
    baseline: vgg_m-fc
  - name: vgg_m-bow_avg
    overrides: [model=vgg_m, head=bow_avg]
    baseline: vgg_m-fc
  - name: vgg_m-bow_max
    overrides: [model=vgg_m, head=bow_max]
    baseline: vgg_m-fc
  - name: vgg_m-dense_bow_avg
    overrides: [model=vgg_m, head=dense_bow_avg]
    baseline: vgg_m-fc
  - name: vgg_m-dense_bow_max
    overrides: [model=vgg_m, head=dense_bow_max]
    baseline: vgg_m-fc
  - name: vgg_s-fc
    overrides: [model=vgg_s, head=fc]
  - name: vgg_s-dct
    overrides: [model=vgg_s, head=dct]
    baseline: vgg_s-fc
  - name: vgg_s-bow_avg
    overrides: [model=vgg_s, head=bow_avg]
    baseline: vgg_s-fc
  - name: vgg_s-bow_max
    overrides: [model=vgg_s, head=bow_max]
    baseline: vgg_s-fc
  - name: vgg_s-dense_bow_avg
    overrides: [model=vgg_s, head=dense_bow_avg]
    baseline: vgg_s-fc
  - name: vgg_s-dense_bow_max
    overrides: [model=vgg_s, head=dense_bow_max]
    baseline: vgg_s-fc
  - name: vgg16-fc
    overrides: [model=vgg16, head=fc]
  - name: vgg16-dct
    overrides: [model=vgg16, head=dct]
    baseline: vgg16-fc
  - name: vgg16-bow_avg
    overrides: [model=vgg16, head=bow_avg]
    baseline: vgg16-fc
  - name: vgg16-bow_max
    overrides: [model=vgg16, head=bow_max]
    baseline: vgg16-fc
  - name: vgg16-dense_bow_avg
    overrides: [model=vgg16, head=dense_bow_avg]
    baseline: vgg16-fc
  - name: vgg16-dense_bow_max
    overrides: [model=vgg16, head=dense_bow_max]
    baseline: vgg16-fc
  - name: vgg19-fc
    overrides: [model=vgg19, head=fc]
  - name: vgg19-dct
    overrides: [model=vgg19, head=dct]
    baseline: vgg19-fc
  - name: vgg19-bow_avg
    overrides: [model=vgg19, head=bow_avg]
    baseline: vgg19-fc
  - name: vgg19-bow_max
    overrides: [model=vgg19, head=bow_max]
    baseline: vgg19-fc
  - name: vgg19-dense_bow_avg
    overrides: [model=vgg19, head=dense_bow_avg]
    baseline: vgg19-fc
  - name: vgg19-dense_bow_max
    overrides: [model=vgg19, head=dense_bow_max]
    baseline: vgg19-fc
  - name: vgg16-fc-later
    overrides: [model=vgg16, head=fc, recipe=kobayashi_later]
    published: {top1_error: 25.04}
  - name: vgg16-dense_bow_avg-later
    overrides: [model=vgg16, head=dense_bow_avg, recipe=kobayashi_later]
    baseline: vgg16-fc-later
    published: {top1_error: 22.99}

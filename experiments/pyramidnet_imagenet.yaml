# python -m src.run task=sweep experiment=pyramidnet_imagenet data.root=DIR trainer.devices=8
title: PyramidNet-200 on ImageNet
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017), poster. Single crops of 224 and 320 pixels.
cost: 3 runs of 100 epochs on ImageNet
note: >-
  The published errors come from the authors' Torch runs, whose recipe may differ. These rows use the recipe of their
  PyTorch version.
authors: {precision: fp32}
seeds: [0]
overrides: [model=pyramidnet_bottleneck, data=imagenet, "data.extra_test_sizes=[320]"]
rows:
  - name: 200-a300
    overrides: [model.alpha=300]
    published: {top1_error: 20.5, top5_error: 5.3}
    published_at: {320: {top1_error: 19.6, top5_error: 4.8}}
  - name: 200-a300-dropout
    overrides: [model.alpha=300, head.dropout=0.5]
    published: {top1_error: 20.5, top5_error: 5.4}
    published_at: {320: {top1_error: 19.5, top5_error: 4.8}}
  - name: 200-a450-dropout
    overrides: [model.alpha=450, head.dropout=0.5]
    published: {top1_error: 20.1, top5_error: 5.4}
    published_at: {320: {top1_error: 19.2, top5_error: 4.7}}

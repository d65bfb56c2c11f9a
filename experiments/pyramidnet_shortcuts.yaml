# python -m src.run task=sweep experiment=pyramidnet_shortcuts
title: The four shortcuts
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017), poster.
cost: 24 runs of 300 epochs on CIFAR
note: >-
  The poster does not state the size, and we take depth 110 and α 48. The four shortcuts are our reading of its rows.
authors: {precision: fp32}
seeds: [0, 1, 2]
overrides: [model=pyramidnet]
rows:
  - name: cifar10-identity_projection
    overrides: [data=cifar10, model.shortcut=identity_projection]
    baseline: cifar10-identity_zeros
    published: {top1_error: 5.03}
  - name: cifar10-projection_zeros
    overrides: [data=cifar10, model.shortcut=projection_zeros]
    baseline: cifar10-identity_zeros
    published: {top1_error: 6.84}
  - name: cifar10-projection
    overrides: [data=cifar10, model.shortcut=projection]
    baseline: cifar10-identity_zeros
    published: {top1_error: 6.98}
  - name: cifar10-identity_zeros
    overrides: [data=cifar10, model.shortcut=identity_zeros]
    published: {top1_error: 4.7}
  - name: cifar100-identity_projection
    overrides: [data=cifar100, model.shortcut=identity_projection]
    baseline: cifar100-identity_zeros
    authors: {batchnorm_images: 32}
    published: {top1_error: 23.48}
  - name: cifar100-projection_zeros
    overrides: [data=cifar100, model.shortcut=projection_zeros]
    baseline: cifar100-identity_zeros
    authors: {batchnorm_images: 32}
    published: {top1_error: 31.29}
  - name: cifar100-projection
    overrides: [data=cifar100, model.shortcut=projection]
    baseline: cifar100-identity_zeros
    authors: {batchnorm_images: 32}
    published: {top1_error: 31.62}
  - name: cifar100-identity_zeros
    overrides: [data=cifar100, model.shortcut=identity_zeros]
    authors: {batchnorm_images: 32}
    published: {top1_error: 22.77}

# python -m src.run task=sweep experiment=pyramidnet_blocks
title: The four residual blocks
source: >-
  Han, Kim and Kim, Deep Pyramidal Residual Networks (CVPR 2017), poster.
cost: 72 runs of 300 epochs on CIFAR
note: >-
  The poster does not state the sizes. We take depth 110 for the ResNet, 110 and α 48 for the basic PyramidNet, and
  164 and α 48 for the bottleneck. The value 23.31 is from the authors' repository.
authors: {precision: fp32}
seeds: [0, 1, 2]
rows:
  - name: cifar10-preact_resnet-preactivation
    overrides: [data=cifar10, model=preact_resnet, model.first_relu=true, model.final_bn=false]
    published: {top1_error: 5.82}
  - name: cifar10-preact_resnet-no_first_relu
    overrides: [data=cifar10, model=preact_resnet, model.first_relu=false, model.final_bn=false]
    baseline: cifar10-preact_resnet-preactivation
    published: {top1_error: 5.31}
  - name: cifar10-preact_resnet-final_bn
    overrides: [data=cifar10, model=preact_resnet, model.first_relu=true, model.final_bn=true]
    baseline: cifar10-preact_resnet-preactivation
    published: {top1_error: 5.74}
  - name: cifar10-preact_resnet-both
    overrides: [data=cifar10, model=preact_resnet, model.first_relu=false, model.final_bn=true]
    baseline: cifar10-preact_resnet-preactivation
    published: {top1_error: 5.29}
  - name: cifar10-pyramidnet-preactivation
    overrides: [data=cifar10, model=pyramidnet, model.first_relu=true, model.final_bn=false]
    published: {top1_error: 5.15}
  - name: cifar10-pyramidnet-no_first_relu
    overrides: [data=cifar10, model=pyramidnet, model.first_relu=false, model.final_bn=false]
    baseline: cifar10-pyramidnet-preactivation
    published: {top1_error: 4.81}
  - name: cifar10-pyramidnet-final_bn
    overrides: [data=cifar10, model=pyramidnet, model.first_relu=true, model.final_bn=true]
    baseline: cifar10-pyramidnet-preactivation
    published: {top1_error: 4.96}
  - name: cifar10-pyramidnet-both
    overrides: [data=cifar10, model=pyramidnet, model.first_relu=false, model.final_bn=true]
    baseline: cifar10-pyramidnet-preactivation
    published: {top1_error: 4.62}
  - name: cifar10-pyramidnet_bottleneck-preactivation
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.first_relu=true, model.final_bn=false]
    published: {top1_error: 4.61}
  - name: cifar10-pyramidnet_bottleneck-no_first_relu
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.first_relu=false, model.final_bn=false]
    baseline: cifar10-pyramidnet_bottleneck-preactivation
    published: {top1_error: 4.45}
  - name: cifar10-pyramidnet_bottleneck-final_bn
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.first_relu=true, model.final_bn=true]
    baseline: cifar10-pyramidnet_bottleneck-preactivation
    published: {top1_error: 4.56}
  - name: cifar10-pyramidnet_bottleneck-both
    overrides: [data=cifar10, model=pyramidnet_bottleneck, model.first_relu=false, model.final_bn=true]
    baseline: cifar10-pyramidnet_bottleneck-preactivation
    published: {top1_error: 4.26}
  - name: cifar100-preact_resnet-preactivation
    overrides: [data=cifar100, model=preact_resnet, model.first_relu=true, model.final_bn=false]
    published: {top1_error: 25.06}
  - name: cifar100-preact_resnet-no_first_relu
    overrides: [data=cifar100, model=preact_resnet, model.first_relu=false, model.final_bn=false]
    baseline: cifar100-preact_resnet-preactivation
    published: {top1_error: 24.55}
  - name: cifar100-preact_resnet-final_bn
    overrides: [data=cifar100, model=preact_resnet, model.first_relu=true, model.final_bn=true]
    baseline: cifar100-preact_resnet-preactivation
    published: {top1_error: 24.54}
  - name: cifar100-preact_resnet-both
    overrides: [data=cifar100, model=preact_resnet, model.first_relu=false, model.final_bn=true]
    baseline: cifar100-preact_resnet-preactivation
    published: {top1_error: 23.74}
  - name: cifar100-pyramidnet-preactivation
    overrides: [data=cifar100, model=pyramidnet, model.first_relu=true, model.final_bn=false]
    authors: {batchnorm_images: 32}
    published: {top1_error: 24.4}
  - name: cifar100-pyramidnet-no_first_relu
    overrides: [data=cifar100, model=pyramidnet, model.first_relu=false, model.final_bn=false]
    baseline: cifar100-pyramidnet-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 23.43}
  - name: cifar100-pyramidnet-final_bn
    overrides: [data=cifar100, model=pyramidnet, model.first_relu=true, model.final_bn=true]
    baseline: cifar100-pyramidnet-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 23.89}
  - name: cifar100-pyramidnet-both
    overrides: [data=cifar100, model=pyramidnet, model.first_relu=false, model.final_bn=true]
    baseline: cifar100-pyramidnet-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 23.31}
  - name: cifar100-pyramidnet_bottleneck-preactivation
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.first_relu=true, model.final_bn=false]
    authors: {batchnorm_images: 32}
    published: {top1_error: 21.1}
  - name: cifar100-pyramidnet_bottleneck-no_first_relu
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.first_relu=false, model.final_bn=false]
    baseline: cifar100-pyramidnet_bottleneck-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 20.4}
  - name: cifar100-pyramidnet_bottleneck-final_bn
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.first_relu=true, model.final_bn=true]
    baseline: cifar100-pyramidnet_bottleneck-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 20.44}
  - name: cifar100-pyramidnet_bottleneck-both
    overrides: [data=cifar100, model=pyramidnet_bottleneck, model.first_relu=false, model.final_bn=true]
    baseline: cifar100-pyramidnet_bottleneck-preactivation
    authors: {batchnorm_images: 32}
    published: {top1_error: 20.32}

defaults: [pyramidnet, _self_]

name: pyramidnet_bottleneck
depth: ${by_size:164,200}
unit: bottleneck
alpha: ${by_size:48,300}

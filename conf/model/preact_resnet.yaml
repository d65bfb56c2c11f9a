defaults: [pyramidnet, _self_]

name: preact_resnet
growth: stagewise
alpha: null
first_relu: true
final_bn: false

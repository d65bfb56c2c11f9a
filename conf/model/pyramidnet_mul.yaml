defaults: [pyramidnet, _self_]

name: pyramidnet_mul
growth: multiplicative
alpha: ${by_size:4.75,8}

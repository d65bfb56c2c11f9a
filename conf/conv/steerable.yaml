name: steerable
kind: steerable
order: null       # a cap: a k×k layer uses min(order, k-1)
sigma: null       # the paper's sqrt((k+1)/4); narrow is max(1, (k-1)/6)
layer_orders: {}  # orders of single layers, as task=compress writes them

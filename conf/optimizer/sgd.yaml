# Its momentum is the recipe's.
name: sgd
kind: sgd

# Test checkpoint=, or add metrics= to every finished run below input=.
name: evaluate

# Test the errors of checkpoint=.
name: evaluate

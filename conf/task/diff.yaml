# Show what differs between the two runs of input=[A,B].
name: diff

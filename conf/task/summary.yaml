# Show shapes, parameters and FLOPs per stage. Reads no data.
name: summary

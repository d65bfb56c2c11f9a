# Write checkpoint= as safetensors and ONNX.
name: export
formats: [safetensors, onnx]

# Resize a tree of images once into a few large files.
name: pack
size: 256           # the most that the short side keeps
quality: 90         # JPEG
shard_images: 20000

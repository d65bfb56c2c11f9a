# Write the pooled features that checkpoint= gives the data's images, or input=.
name: features

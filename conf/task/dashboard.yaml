# Create the dashboard of a wandb project.
name: dashboard

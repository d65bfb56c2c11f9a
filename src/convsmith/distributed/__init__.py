"""The processes of one job: starting them, and how they agree."""

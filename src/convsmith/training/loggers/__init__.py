"""Lightning loggers that belong to a run folder."""

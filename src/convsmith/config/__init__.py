"""From overrides to a validated config."""

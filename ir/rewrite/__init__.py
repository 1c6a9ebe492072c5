"""Change IR."""

"""One TOML file for each GPU model."""

"""What `check` and `diff` found, for the terminal, for CI and for a pull request."""

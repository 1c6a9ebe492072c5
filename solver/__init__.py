"""Search, GPU models and the checkers that every answer must pass."""

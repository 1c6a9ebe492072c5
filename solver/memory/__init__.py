"""Place buffers, and check the places."""

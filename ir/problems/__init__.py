"""The problems that IR poses, as plain data and as files."""

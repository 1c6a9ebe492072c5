"""What can be told from IR alone: liveness, aliases, dependences, schedules."""

"""What a service is told: its programs, their limits and their schedules."""

"""Reading a finished log: timelines, verification, and what a replay needs."""

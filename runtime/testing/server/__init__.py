"""The serving side of the simulated provider, over sockets or in memory."""

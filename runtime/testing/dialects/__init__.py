"""The APIs that the simulated provider speaks. They share no judgement with the engine."""

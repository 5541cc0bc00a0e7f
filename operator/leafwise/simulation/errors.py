"""The one error that bad input to a simulation raises."""


class SimulationError(ValueError):
    """Invalid input to a simulation. The message names the place and the cause, for the user."""

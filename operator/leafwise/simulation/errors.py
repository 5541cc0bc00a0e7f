"""The one error that bad input to a simulation raises."""


class SimulationError(ValueError):
    """The message names the place and the cause, for a person."""

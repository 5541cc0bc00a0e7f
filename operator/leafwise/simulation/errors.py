"""The one error that a simulation reports to the user."""


class SimulationError(ValueError):
    """Invalid input, or a run that was killed. The message names the place and the cause."""

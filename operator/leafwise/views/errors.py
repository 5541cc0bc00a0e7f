class ViewError(Exception):
    """Its message is one line for a person, and says what to do."""

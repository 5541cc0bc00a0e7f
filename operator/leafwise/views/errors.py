class ViewError(Exception):
    """An error to show to the user. Its message is one line, and says what to do."""

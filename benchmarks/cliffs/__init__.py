"""Times what could make the decorator a loss."""

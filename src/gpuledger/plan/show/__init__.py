"""The answers of the planners and of the forecast."""

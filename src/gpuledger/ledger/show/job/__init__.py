"""Views of one job."""

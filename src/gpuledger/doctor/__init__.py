"""What is connected, what is missing, and the cure."""

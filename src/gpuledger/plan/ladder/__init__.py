"""Should we train our own? Five ways to give a model knowledge, and what each costs."""

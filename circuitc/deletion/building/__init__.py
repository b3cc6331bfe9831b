"""Planning a sketch, and running the trainings that it holds."""

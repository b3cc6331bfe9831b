"""From what a sketch holds to a prediction, with its interval."""

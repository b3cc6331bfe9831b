"""What a sketch holds, and its file."""

"""What `circuitc influence` does: fine-tune a language model on texts, and find those that taught an answer."""

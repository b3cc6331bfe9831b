"""For `circuitc influence`: fine-tunes a language model, and finds the texts that taught an answer."""

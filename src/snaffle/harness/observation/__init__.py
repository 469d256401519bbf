"""How a result is shown to the model."""

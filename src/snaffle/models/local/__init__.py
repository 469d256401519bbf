"""The embedded runtime: open models from the Hugging Face hub, served by llama.cpp."""

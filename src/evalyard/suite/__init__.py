"""The suite file: reading it, and the models that say what it may hold."""

"""The metric interface, the built-in metrics, and the rules that turn their results into scores."""

"""The built-in metrics, a module per family. A class that sets `metric` is in the catalogue."""

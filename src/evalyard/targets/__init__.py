"""Each kind of target, and how it comes to one output per row."""

"""From a stream's bytes to frames, and from frames to a reply. Only `reading` does I/O."""

"""From the frames of a long video or a stream to events: a gate, windows, and their answers joined."""

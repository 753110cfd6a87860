"""What moves in a clip: its motion map, the tokens that the encoder sees, and its optical flow. All on the host."""

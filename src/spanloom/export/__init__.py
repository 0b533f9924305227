"""Write a trace for other viewers: Chrome JSON, whole or in slices, and Perfetto protobuf."""

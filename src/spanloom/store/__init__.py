"""Write and open `.loom` traces, derive what they leave out, and cache conversions."""

"""The raw trace of AMD's AI Engines."""

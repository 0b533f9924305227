"""The files that AMD's XRT writes."""

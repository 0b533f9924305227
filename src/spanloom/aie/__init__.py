"""AMD's vocabulary: AI Engine metric sets and tile selections, and XRT's settings file."""

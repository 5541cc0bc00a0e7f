"""What one node sees at the far end of its cables, kept current in its LinkReport."""

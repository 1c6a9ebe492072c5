"""Work through many inputs, so that no fault in one reaches the rest."""

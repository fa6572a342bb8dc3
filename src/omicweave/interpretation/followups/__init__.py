"""Follow-up analyses of the selected markers."""

"""File formats: what users bring, and what omicweave stores."""

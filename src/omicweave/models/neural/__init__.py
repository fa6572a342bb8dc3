"""Neural networks and their batched multi-network trainer."""

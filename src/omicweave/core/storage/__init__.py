"""The storage format of versioned datasets and saved models."""

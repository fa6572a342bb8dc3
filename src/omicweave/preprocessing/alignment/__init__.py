"""Alignment of new subjects with the features of a training cohort."""

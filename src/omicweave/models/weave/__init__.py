"""The default predictor, a stacked ensemble."""

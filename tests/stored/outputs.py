import pandas as pd


def compute_model_outputs(model, cohort):
    """Compute the output tables of a fitted predictor for `cohort`, by name."""
    tables = {
        "predictions": pd.DataFrame(model.predict_outcome(cohort)).add_prefix("output"),
        "importances": model.compute_feature_importances(cohort),
    }
    if hasattr(model, "get_top_contributions"):
        tables["contributions"] = model.get_top_contributions(cohort)
    return tables

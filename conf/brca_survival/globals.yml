output_name: brca_survival

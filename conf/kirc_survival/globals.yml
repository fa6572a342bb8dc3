output_name: kirc_survival

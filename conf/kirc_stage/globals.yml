output_name: kirc_stage

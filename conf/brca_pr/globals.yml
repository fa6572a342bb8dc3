output_name: brca_pr

output_name: brca_er

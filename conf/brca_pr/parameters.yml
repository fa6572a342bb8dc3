# Progesterone-receptor status: kedro run --env tcga_brca,brca_pr
study:
  outcome:
    column: patient.breast_carcinoma_progesterone_receptor_status
    positive: [positive]
    negative: [negative]

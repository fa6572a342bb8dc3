# Estrogen-receptor status: kedro run --env tcga_brca,brca_er
study:
  outcome:
    column: patient.breast_carcinoma_estrogen_receptor_status
    positive: [positive]
    negative: [negative]

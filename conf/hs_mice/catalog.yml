# Heterogeneous-stock mice (docs/datasets.md): genotypes, with blood and body traits.
subjects:
  type: omicweave.datasets.Table
  origin: &origin >-
    the CRAN package BGLR (data set `mice`), exported as omicweave's docs/datasets.md describes
  filepath: ${globals:public_data}/cohorts/hs_mice/phenotypes.tsv.gz

layers:
  type: omicweave.datasets.Layers
  origin: *origin
  members:
    dna:
      filepath: ${globals:public_data}/cohorts/hs_mice/mice.bed
      role: variant
    lipids:
      filepath: ${globals:public_data}/cohorts/hs_mice/phenotypes.tsv.gz
      role: phenotype
      columns: [Biochem.HDL, Biochem.LDL, Biochem.Tot.Cholesterol, Biochem.Triglycerides]
    chemistry:  # potassium is measured in only 153 mice
      filepath: ${globals:public_data}/cohorts/hs_mice/phenotypes.tsv.gz
      role: phenotype
      columns:
        [Biochem.Albumin, Biochem.ALP, Biochem.ALT, Biochem.AST, Biochem.Calcium, Biochem.Chloride,
         Biochem.Creatinine, Biochem.Glucose, Biochem.Phosphorous, Biochem.Sodium,
         Biochem.Tot.Protein, Biochem.Urea]
    body:
      filepath: ${globals:public_data}/cohorts/hs_mice/phenotypes.tsv.gz
      role: phenotype
      columns: [Obesity.BMI, Obesity.BodyLength, Obesity.EndNormalBW]

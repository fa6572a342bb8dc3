simulation:
  shape: paper  # or `small`, for a quick study

study:
  name: Simulated cohort
  simulated: true
  outcome: {column: diagnosis, kind: binary, positive: [case], negative: [control]}
  covariates: [age, sex]
  exposures: [bmi, smoking, blood_pressure, alcohol, activity, sleep, stroke, diet]
  scores: [adas, mmse, ravlt]

followup:
  scan:
    threshold: 5.0e-6  # Bonferroni threshold for a panel of 10,000 SNPs

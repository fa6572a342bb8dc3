study:
  outcome: {column: DX, kind: multiclass, classes: [CN, MCI, Dementia]}
  covariates: [PTGENDER]
  # Age, education, allergies, alcohol abuse, smoking and systolic blood pressure.
  exposures: [AGE, PTEDUCAT, MH13ALLE, MH14ALCH, MH16SMOK, VSBPSYS]
  scores: [ADAS13, MMSE, RAVLT_immediate]

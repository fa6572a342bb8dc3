study:
  # cogdx is the final diagnosis: 1 no impairment, 2 and 3 MCI, 4 and 5 AD, 6 another dementia.
  outcome: {column: cogdx, kind: binary, positive: [4, 5], negative: [1], ignore: [2, 3, 6]}
  covariates: [age_death, msex, educ]
  scores: [cts_mmse30_lv]

replication:
  name: MSBB
  study:
    outcome: {column: CDR, kind: binary, positive: [1, 2, 3, 4, 5], negative: [0], ignore: [0.5]}
    covariates: [ageDeath, sex]

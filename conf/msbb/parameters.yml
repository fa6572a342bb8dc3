study:
  # The clinical dementia rating: 0 none, 0.5 questionable, 1 and more dementia.
  outcome: {column: CDR, kind: binary, positive: [1, 2, 3, 4, 5], negative: [0], ignore: [0.5]}
  covariates: [ageDeath, sex]

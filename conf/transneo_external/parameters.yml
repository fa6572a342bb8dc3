study:
  outcome: {column: resp.pCR, kind: binary, positive: [1], negative: [0]}
evaluation:
  fold_column: file

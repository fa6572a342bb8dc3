study:
  outcome: {column: histology, kind: binary, positive: [lobular], negative: [ductal]}

study:
  outcome: {column: patient.neoplasm_histologic_grade, kind: binary, positive: [g3, g4], negative: [g1, g2]}

study:
  outcome: {column: RCB.score, kind: continuous}
  exposures: [Age.at.diagnosis, ER.status, HER2.status, Size.at.diagnosis, LN.at.diagnosis, Histology]

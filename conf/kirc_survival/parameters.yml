# Overall survival: kedro run --env tcga_kirc,kirc_survival
study:
  outcome: {kind: survival, column: os_days, event: os_event, positive: [1], negative: [0]}

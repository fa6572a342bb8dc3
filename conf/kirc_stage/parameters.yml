# Late versus early stage: kedro run --env tcga_kirc,kirc_stage
study:
  outcome:
    column: patient.stage_event.pathologic_stage
    positive: [stage iii, stage iv]
    negative: [stage i, stage ii]

# Study design. Names refer to columns of the subject table.
# Any key of conf/base/parameters*.yml can be set here, and overrides the value there.

study:
  simulated: true  # DELETE THIS LINE for your own cohort: it labels the report as simulated
  outcome: {column: diagnosis, kind: binary, positive: [case], negative: [control]}
  # outcome: {column: severity, kind: multiclass}
  # outcome: {column: mmse, kind: continuous}
  # outcome: {kind: survival, time: years, event: event}
  covariates: [age, sex]     # adjusted for, inside each training fold
  exposures: [bmi, smoking]  # environmental variables for G x E
  # group: family            # subjects of one group are assigned to the same fold

# evaluation:
#   repeats: 3
#   methods: [weave, transfuse, lasso]  # all by default

# The mice have no diagnosis, so this is an association study.
study:
  exposures: [Obesity.Date.Season, GENDER]
  group: cage

followup:
  adjust_for_exposures: true  # sex and season
  scan:
    phenotypes: [Biochem.HDL]

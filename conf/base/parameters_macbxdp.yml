# Default parameters. A cohort's parameters.yml and --params override them.

# Hyperparameters of MA-CBxDP and of its comparison with other sparse CCA methods.
macbxdp:
  # The phenotype blocks; by default every layer that is not a variant layer.
  blocks: null
  # The sparse CCA methods that MA-CBxDP is compared with.
  baselines: [smcca, adasmcca, adasmcca_robust, adasmcca_uncertainty, relpmdcca]
  # The ablations of MA-CBxDP that are scored on held-out subjects.
  ablations: [no_sparsity, no_interaction, no_decorrelation, no_prediction]
  # The penalty grid for U, as fractions of the penalty that zeroes it. One value fixes it.
  variant_penalty: [0.75, 0.6, 0.48, 0.38, 0.3, 0.22, 0.15, 0.1, 0.06]
  # The penalty grid for Q, on the same scale; 1 excludes interactions.
  interaction_penalty: [1.0, 0.85, 0.7, 0.58, 0.48, 0.38, 0.28, 0.18]
  # The penalty grid for V, on the same scale.
  block_penalty: [0.7, 0.45, 0.25, 0.12, 0.05]
  # Fixed penalties by block name, which override `block_penalty`.
  block_penalty_of: {}
  # The relative weight of the fused penalty on adjacent SNPs in U.
  fused: 0.1
  # The relative weight of the group penalty, which selects a variant in all blocks jointly.
  group: 1.0
  # The relative weight of the elementwise L1 penalty on U.
  l1: 0.1
  # The strength grid for sample reweighting that decorrelates selected variants; 0 is off.
  decorrelation: [0.0, 0.2, 1.0]
  # The weight grid for the cooperative outcome prediction loss; 0 is off.
  prediction_weight: [0.2]
  # The number of inner cross-validation folds for tuning the penalties.
  inner_folds: 3
  # The number of screened variants held in memory for tuning and for the baselines.
  candidates: 2000
  # The number of variants read at a time; by default a few megabytes. It changes no result.
  chunk: null
  # The maximum number of iterations of one fit.
  max_iter: 300
  # The convergence threshold on the root mean square change of each canonical variate.
  tolerance: 0.0001
  # The false discovery rate at which gene-environment pairs are `selected`.
  fdr: 0.05
  # The number of top features per method in the downstream prediction test.
  top_features: 10

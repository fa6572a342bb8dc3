# Default parameters. A cohort's parameters.yml and --params override them.

# Fine-tuning of TransFuse on complete subjects: with frozen modules, then end to end.
finetuning:
  # The learning rate after the modules are unfrozen, or a grid of values.
  learning_rate: [6.0e-05]
  # The dropout rate, or a grid of values.
  dropout: [0.5]
  # The L1 penalty on the input weights, or a grid of values.
  l1: [0.0005]
  # The weight decay, or a grid of values.
  weight_decay: [0.0002]
  # The maximum mini-batch size.
  batch_size: 32
  # The maximum number of epochs.
  epochs: 100
  # Early stopping: the number of epochs without a lower validation loss.
  patience: 10
  # The validation set is one of this many folds of the training subjects.
  validation_folds: 10
  # The learning rate while the modules are frozen, or a grid of values.
  frozen_learning_rate: [0.0015]
  # The learning rate of `transfuse_scratch`, or a grid of values.
  scratch_learning_rate: [0.0006, 0.0015]
  # The widths of the fully connected layers.
  hidden: [186, 64]

# The stacked ensemble `Weave`.
weave:
  # The number of inner cross-validation folds for penalties, tree sizes and stacking weights.
  inner_folds: 5
  # The maximum number of features per layer, screened by association in each training set.
  max_features: 20000
  # The strength with which the stacking weights are shrunk towards their prior weights.
  evenness: 6.0
  # The joint network, masked by the prior graph if there is one; `null` disables it.
  network:
    # The Adam learning rate, or a grid of values.
    learning_rate: [0.0015]
    # The dropout rate, or a grid of values.
    dropout: [0.5]
    # The L1 penalty on the input weights, or a grid of values.
    l1: [0.0005]
    # The weight decay, or a grid of values.
    weight_decay: [0.0002]
    # The maximum mini-batch size.
    batch_size: 64
    # The maximum number of epochs.
    epochs: 100
    # Early stopping: the number of epochs without a lower validation loss.
    patience: 6
    # The validation set is one of this many folds of the training subjects.
    validation_folds: 10
    # The widths of the fully connected layers.
    hidden: [64, 16]
    # The probability that an omics layer of a subject is masked in a training step.
    layer_dropout: 0.15
    # The number of networks trained per inner fold.
    members: 1
    # The maximum number of features, screened by association, of a layer outside the prior.
    max_features: 2000

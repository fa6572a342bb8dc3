# Default parameters. A cohort's parameters.yml and --params override them.

# Separate pretraining of each TransFuse module, with a grid search.
pretraining:
  # The Adam learning rate, or a grid of values.
  learning_rate: [0.0006, 0.002]
  # The dropout rate, or a grid of values.
  dropout: [0.5]
  # The L1 penalty on a module's weights, or a grid of values.
  l1: [0.0005, 0.003]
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
  # The width of the hidden layer above a variant module.
  variant_hidden: 48
  # The width of the hidden layer above a gene module.
  gene_hidden: 32
  # The width of the hidden layer above a protein module.
  protein_hidden: 16
  # A module with fewer incomplete subjects than this is also trained on the complete ones.
  min_subjects: 30

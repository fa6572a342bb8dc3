# Default parameters. A cohort's parameters.yml and --params override them.

# The linear and tree baselines, and custom estimators.
baselines:
  # The number of inner cross-validation folds for penalties, tree sizes and stacking weights.
  inner_folds: 5
  # The maximum number of features per layer, screened by association in each training set.
  max_features: 20000
  # Custom estimators, keyed by their method name in the comparison. Keys: type, args, grid.
  estimators: {}

# The neural baselines.
networks:
  # TransFuse's predecessor.
  mofnet:
    # The Adam learning rate, or a grid of values.
    learning_rate: [0.0006]
    # The dropout rate, or a grid of values.
    dropout: [0.5]
    # The L1 penalty on the first masked layer, or a grid of values.
    l1: [0.0005, 0.005]
    # The weight decay, or a grid of values.
    weight_decay: [0.0005]
    # The maximum mini-batch size.
    batch_size: 30
    # The maximum number of epochs.
    epochs: 100
    # Early stopping: the number of epochs without a lower validation loss.
    patience: 10
    # The validation set is one of this many folds of the training subjects.
    validation_folds: 10
    # The widths of the fully connected layers.
    hidden: [96, 16]
  # A multilayer perceptron on the concatenated layers.
  mlp:
    # The Adam learning rate, or a grid of values.
    learning_rate: [0.0006]
    # The dropout rate, or a grid of values.
    dropout: [0.5]
    # The L1 penalty on the first layer, or a grid of values.
    l1: [0.0001, 0.002]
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
    # The widths of the hidden layers.
    hidden: [64, 16]
    # The maximum number of features per layer, screened by association in the training set.
    max_features: 1000
  # One graph convolutional network per layer, on a subject similarity graph.
  mogonet:
    # The maximum number of features per layer, screened by association in the training set.
    max_features: 200
    # The widths of the graph convolutions.
    hidden: [200, 200, 100]
    # The mean degree of a layer's subject similarity graph, including self-loops.
    neighbours: 2
    # The dropout rate between graph convolutions.
    dropout: 0.5
    # The maximum number of epochs of each layer's network at `view_learning_rate`.
    view_epochs: 500
    # The initial learning rate of each layer's network.
    view_learning_rate: 0.001
    # The maximum number of second-stage epochs of each layer's network and the fusion network.
    fusion_epochs: 2500
    # The second-stage learning rate of each layer's network.
    late_learning_rate: 0.0005
    # The learning rate of the fusion network (VCDN).
    fusion_learning_rate: 0.01
    # Early stopping: the number of epochs without a lower validation loss; `null` disables it.
    patience: 20
    # The validation set is one of this many folds of the training subjects.
    validation_folds: 10
    # The class weighting of the loss; the authors' code uses `frequency`.
    class_weights: uniform
    # Score all test subjects in one graph, as published; they then affect each other's scores.
    transductive: false

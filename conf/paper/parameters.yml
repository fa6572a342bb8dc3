# The published protocols.
pretraining:  # 4 x 7 x 7 x 2 = 392 hyperparameter combinations per module
  dropout: [0.1, 0.3, 0.5, 0.7]
  l1: [0.0001, 0.0003, 0.0005, 0.0008, 0.001, 0.003, 0.005]
  learning_rate: [0.0002, 0.0004, 0.0006, 0.0008, 0.001, 0.0015, 0.002]
  weight_decay: [0.0001, 0.0002]

finetuning:
  learning_rate: [0.00002, 0.00004, 0.00006, 0.00008]

networks:
  mofnet: {l1: 0.005}
  mogonet:  # all 3,000 steps, as in the authors' code
    patience: null
    fusion_learning_rate: 0.001
    class_weights: frequency
    transductive: true

# The paper's protocol: five inner folds, a tuned prediction weight, and decorrelation enabled.
macbxdp:
  inner_folds: 5
  prediction_weight: [0.001, 0.01, 0.1, 1]
  decorrelation: [0.2, 1]

# TransFuse's protocol (doi:10.1038/s41598-025-14636-2): one 5-fold run, baselines on complete
# subjects, and the uncorrected paired t-test against TransFuse.
evaluation:
  folds: 5
  repeats: 1
  train_on: complete
  reference: transfuse
  test: plain

compute:
  device: cuda

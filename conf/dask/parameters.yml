compute:
  backend: dask
  # scheduler: tcp://host:8786   # default: start a local cluster

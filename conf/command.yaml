# What every command shares.
trust: false

tracking:
  uri: null
  experiment: ${oc.env:MLFLOW_EXPERIMENT_NAME,seqexp}
  artifacts: null
  name: null
  sweep: null
  figures: true
  outage_seconds: 120

hydra:
  # The run stores its config without any password; Hydra's own copies would keep it.
  output_subdir: null
  run:
    dir: outputs/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}
  sweep:
    dir: multirun/${now:%Y-%m-%d}/${now:%H-%M-%S-%f}

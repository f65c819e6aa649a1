# The defaults of the release that wrote format 2. A stored config that lacks a key used the value here. Never edit one.
run:
  {seed: 0, resume: null, rerun: null, edited: false, init_from: null, trust: false}
sections:
  tracking:
    {uri: null, experiment: seqexp, artifacts: null, name: null, sweep: null, figures: true, outage_seconds: 120}
  model:
    hidden: 64
    layers: 1
    embedding: null
    parameters: null
    tied: false
    init_scale: null
    init_bias: auto
    dropout: 0.0
    dropout_mask: step
    embedding_dropout: 0.0
    recurrent_dropout: 0.0
    activation_penalty: 0.0
    slowness_penalty: 0.0
    sampled_words: null
  trainer:
    epochs: 10
    max_steps: null
    max_targets: null
    accumulate: 1
    validate_steps: null
    validations: null
    patience: null
    checkpoint_steps: null
    checkpoint_minutes: 5
    precision: auto
    scan: auto
    workers: 1
    eval_lanes: 1
    objective: null
    refit: false
  # Every option of these groups has these keys.
  batching: {size: 32, window: 32, shuffle: true, stride: null, jitter: 0.0}
  carry: {initial: zeros, burn_in: 0}
  task: {horizon: 1, scored: auto, season: auto, context: null, scale: global, transform: none, channels: together}
  optim:
    clip: 5.0
    weight_decay: 0.0
    schedule: linear
    total_steps: null
    warmup: 0.0
    cooldown: 0.7
    decay: 0.5
    flat_epochs: 4
    patience: 0
    average: 0.0
    normalize: lanes
classes:
  seqexp.data.sources.generator.Generator:
    <<: &files {train: null, valid: null, test: null, seed: 0}
    features: null
    target: null
    args: null
    workers: null
    buffer: 512
    timeout: 60
    fit_steps: 10000
    fit_lanes: 32
    max_steps: 100000
    classes: null
  seqexp.data.sources.text.Text: &text
    {<<: *files, valid_share: 0.05, test_share: 0.05, level: word, min_count: 1, max_vocabulary: null, encoding: null}
  seqexp.data.sources.ptb.PennTreebank: {<<: *text, lines: null}
  seqexp.data.sources.ts.Ts:
    <<: &numbers
      {<<: *files, valid_share: 0.1, test_share: 0.1, valid_steps: null, test_steps: null, features: null, target: null}
    encoding: null
  seqexp.data.sources.npy.Npy: &npy {<<: *numbers, labels: null, valid_labels: null, test_labels: null, axes: null}
  seqexp.examples.ragged.Ragged: *npy
  seqexp.data.sources.synthetic.Synthetic:
    {<<: *npy, kind: regimes, sequences: 600, min_length: 60, max_length: 140, noise: 0.1, cues: 4, items: 3}
  seqexp.data.sources.table.Table: &table
    <<: *numbers
    id: null
    time: null
    time_format: null
    categories: null
    missing: null
    separator: null
    decimal: null
    encoding: null
    header: null
    layout: null
    sheet: null
    interval: null
    max_gap: null
    aggregate: mean
    split: auto
    valid_from: null
    test_from: null
    history: false
    known: null
    calendar: false
  seqexp.examples.sensors.Sensors: *table
  seqexp.data.carry.Random: {probability: 0.1}
  seqexp.nn.cells.DynamicGRUV2Cell: {gate_order: zrh}
  seqexp.nn.cells.LSTM: {forget_bias: 0.0}
  seqexp.nn.cells.LayerNormLSTM: {forget_bias: 0.0}
  seqexp.nn.cells.Mogrifier: {forget_bias: 0.0, rounds: 5}
  seqexp.nn.cells.LRU: {min_radius: 0.0, max_radius: 1.0, max_phase: 6.283}
  seqexp.nn.blocks.Residual: {mlp: 0.0}
  seqexp.nn.heads.Auto: {loss: mse, quantiles: null, weights: null, smoothing: 0.0}
  seqexp.nn.heads.Classes: {weights: null, smoothing: 0.0}
  seqexp.nn.heads.Labels: {weights: null, smoothing: 0.0}
  seqexp.nn.heads.Point: {loss: mse}
  seqexp.nn.heads.Quantiles: {quantiles: [0.1, 0.5, 0.9]}
  seqexp.training.optim.AdamW: {beta1: 0.9, beta2: 0.999, epsilon: 1.0e-08}
# Each option's class. The first of a group was its default.
options:
  data:
    ptb: seqexp.data.sources.ptb.PennTreebank
    adding: seqexp.data.sources.synthetic.Synthetic
    associative: seqexp.data.sources.synthetic.Synthetic
    characters: seqexp.data.sources.text.Text
    copy: seqexp.data.sources.synthetic.Synthetic
    generator: seqexp.data.sources.generator.Generator
    npy: seqexp.data.sources.npy.Npy
    parity: seqexp.data.sources.synthetic.Synthetic
    ptb_sample: seqexp.data.sources.ptb.PennTreebank
    ragged: seqexp.examples.ragged.Ragged
    recall: seqexp.data.sources.synthetic.Synthetic
    regimes: seqexp.data.sources.synthetic.Synthetic
    sensors: seqexp.examples.sensors.Sensors
    springs: seqexp.data.sources.generator.Generator
    synthetic: seqexp.data.sources.synthetic.Synthetic
    table: seqexp.data.sources.table.Table
    text: seqexp.data.sources.text.Text
    ts: seqexp.data.sources.ts.Ts
    turbofan: seqexp.data.sources.table.Table
  task:
    auto: seqexp.data.tasks.Auto
    classification: seqexp.data.tasks.Classification
    forecast: seqexp.data.tasks.Forecast
    next_token: seqexp.data.tasks.NextToken
    regression: seqexp.data.tasks.Regression
  batching:
    auto: seqexp.data.batching.Auto
    contiguous: seqexp.data.batching.Contiguous
    even: seqexp.data.batching.Even
    lockstep: seqexp.data.batching.Lockstep
    packed: seqexp.data.batching.Packed
  carry:
    stateful: seqexp.data.carry.Stateful
    random: seqexp.data.carry.Random
    sentence: seqexp.data.carry.Sentence
    stateless: seqexp.data.carry.Stateless
  cell:
    gru: seqexp.nn.cells.GRU
    dynamic_gru_v2: seqexp.nn.cells.DynamicGRUV2Cell
    layer_norm_lstm: seqexp.nn.cells.LayerNormLSTM
    lru: seqexp.nn.cells.LRU
    lstm: seqexp.nn.cells.LSTM
    min_gru: seqexp.nn.cells.MinGRU
    mogrifier: seqexp.nn.cells.Mogrifier
    slstm: seqexp.nn.cells.SLSTM
  block:
    plain: seqexp.nn.blocks.Plain
    bidirectional: seqexp.nn.blocks.Bidirectional
    residual: seqexp.nn.blocks.Residual
  head:
    auto: seqexp.nn.heads.Auto
    classes: seqexp.nn.heads.Classes
    labels: seqexp.nn.heads.Labels
    point: seqexp.nn.heads.Point
    quantiles: seqexp.nn.heads.Quantiles
    tokens: seqexp.nn.heads.Tokens
  optim:
    adamw: seqexp.training.optim.AdamW
    sgd: seqexp.training.optim.SGD

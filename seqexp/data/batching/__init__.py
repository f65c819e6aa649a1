"""From sequences to windows: the `options` of `batching`, and the `lanes` and `strides` behind them."""

# Waves of three kinds, to be forecast. Their labels are kept for analyze.
defaults: [synthetic, _self_]
target: f0

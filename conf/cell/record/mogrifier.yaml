# The cell of +exp=ptb_record. Its key stands here so that another cell can take its place.
defaults: [/cell/mogrifier@_here_, _self_]

rounds: 3

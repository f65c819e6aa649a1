# Your own text, as characters.
defaults: [text, _self_]
level: char

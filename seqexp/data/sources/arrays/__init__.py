"""NumPy's files and arrays as sequences: `files` opens them, `pickles` reads object arrays, `layouts` splits them."""

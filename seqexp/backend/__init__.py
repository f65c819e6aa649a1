"""TensorFlow in this process: starting it, its devices and threads, and the graphs that it runs."""

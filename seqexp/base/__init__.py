"""What every layer stands on: messages, number types, signals, this machine and its files."""

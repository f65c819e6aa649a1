"""Language models: the task of predicting the next token."""

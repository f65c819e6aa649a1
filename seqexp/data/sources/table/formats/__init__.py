"""The file formats and layouts of a table, each read into a Sheet."""

"""What a column's cells mean: numbers, times or words."""

"""Gate statistics, clustering, figures and the explorer page."""

"""Reads a corpus of any size, a block at a time.

files ──► rows ──► documents ──► spool ──► held_out ──► ids ──► cache
"""

"""Converts scores, rules and review decisions to segments and regions. No model runs here."""

"""Nakadi's subscription protocol."""

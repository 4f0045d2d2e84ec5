"""Runs a plan on Kafka, as one of any number of instances."""

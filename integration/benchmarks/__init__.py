"""Benchmarks, each beside its peers in the same run: python -m integration.benchmarks [NAME...]"""

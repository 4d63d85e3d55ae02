"""Checking graphs, ops, rules and backends against independent oracles, on inputs chosen to expose faults."""

from decomp.verification.graphs import verify
from decomp.verification.report import Report

__all__ = ["Report", "verify"]

"""A scripted model for tests: one loopback server that speaks four wire protocols, strictly."""

from snaffle.testing.request import Request
from snaffle.testing.server import ScriptedModel
from snaffle.testing.steps import Answer, Call, Cut, Failure, Raw, Slow, Stall, Step

__all__ = ["Answer", "Call", "Cut", "Failure", "Raw", "Request", "ScriptedModel", "Slow", "Stall", "Step"]

"""Runs a comparison's rounds and passes. What runs next is a pure function of the plan and the store."""

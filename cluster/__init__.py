"""Starting or joining Ray, sizing its workers, and reaching storage."""

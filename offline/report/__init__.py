"""The report for a model validator: one self-contained page, and the same facts as JSON."""

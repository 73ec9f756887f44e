"""The frozen values that calls return and reports draw."""

"""Testing a corrected model against its original, by probing the scorer that will be served."""

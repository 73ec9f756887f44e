"""What fitting, serving and monitoring share: schemas, models, policies, W1 and the stored formats."""

"""From a step that gives gradients to a trained model."""

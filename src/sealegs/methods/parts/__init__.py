"""What methods are built from: their base class, options, prompts, losses and averages."""

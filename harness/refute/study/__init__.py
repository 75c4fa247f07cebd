"""What a study does, in order: from a sealed plan to its score table and judgement."""
